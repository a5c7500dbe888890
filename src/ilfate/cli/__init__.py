"""One small module per command: parse, call the library, render."""
