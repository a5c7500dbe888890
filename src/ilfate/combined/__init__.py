"""Answers that need more than one of the image, the JIT and the IL."""
