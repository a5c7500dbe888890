"""Bytes to columns: one module or package per file format. Readers take buffers, not paths."""
