"""The real build that `ilfate demo` reads, with the licence of the .NET runtime that it contains."""
