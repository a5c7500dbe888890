"""TRANSITION: old names, until their users have switched."""

from ilfate.backends import baseline
from ilfate.index.items import Items


def encode_table(items: Items, _: object) -> bytes:
    return baseline.encode_table(items)
