"""The terminal application. It lays out the library's answers, and works out none of its own."""
