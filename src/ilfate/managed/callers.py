"""Moved to `xrefs` and `resolution`."""

from ilfate.managed.resolution import Definition
from ilfate.managed.xrefs import Callers

__all__ = ["Callers", "is_virtual"]


def is_virtual(method: Definition) -> bool:
    return method.is_virtual
