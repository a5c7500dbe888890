"""Limits on input, far above real use. docs/builds.md lists them for users."""

MAX_NESTING = 100
"""Depth of a signature, of nested types, or of any other recursive record."""

MAX_TEXT_BYTES = 64 << 20
"""Size of a text file that is read whole: a response file, a configuration or a budget file."""

MAX_UNPACKED_BYTES = 32 << 30
"""Size of an archive's contents, or of a compressed section, once unpacked."""

MAX_COMPRESSION_RATIO = 200
"""Unpacked over packed size, for anything over `RATIO_FREE_BYTES`. Real graphs reach about 40."""

RATIO_FREE_BYTES = 16 << 20


def is_bomb(packed_size: int, unpacked_size: int) -> bool:
    """Return whether data claims to unpack to more than any real file of its size does."""
    allowed = max(RATIO_FREE_BYTES, packed_size * MAX_COMPRESSION_RATIO)
    return unpacked_size > min(allowed, MAX_UNPACKED_BYTES)
