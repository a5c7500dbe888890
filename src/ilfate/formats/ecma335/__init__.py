"""ECMA-335: metadata tables, heaps, signature blobs and IL."""
