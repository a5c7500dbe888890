"""Which method holds an address of the traced process."""

import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from ilfate.formats.nettrace import runtime
from ilfate.jit.methods import TracedMethod, TracedModule

if TYPE_CHECKING:
    from ilfate.base.arrays import Ranges

_TRACING = "System.Diagnostics.Tracing."
# The first runs when a session switches an event source on; under the second, that is the program's doing.
_SWITCH_ON = (f"{_TRACING}EventSource", "DoCommand")
_OWN_LISTENER = (f"{_TRACING}EventListener", "EnableEvents")
_MAX_LANDMARK_BYTES = 1 << 18
_LANDMARKS = tuple("\0".join((*name, "")).encode("utf-16-le") for name in (_SWITCH_ON, _OWN_LISTENER))


@lru_cache(maxsize=256)
def _stack_layout(size: int, pointer_size: int) -> struct.Struct:
    return struct.Struct(f"<{size // pointer_size}{'Q' if pointer_size == 8 else 'I'}")


class StackFrame(NamedTuple):
    method: TracedMethod
    offset: int
    """Of the call's last byte, from the start of the method's machine code."""
    is_jitted: bool
    il_offsets: list[tuple[int, int | None]]
    """The trace's map from offsets in this machine code to the IL. Precompiled code has its map on disk."""


class CodeMap:
    """Jitted code is known as it is loaded; precompiled code only from a rundown."""

    def __init__(self, module_of: Callable[[int], TracedModule], keep: bool) -> None:
        self.pointer_size = 8
        self._module_of = module_of
        self._keep = keep
        self._events: list[tuple[int, bytes]] = []
        self._landmarks: tuple[set[int], set[int]] = (set(), set())
        self._pages: set[bytes] = set()
        self._index: tuple[int, Ranges, list[int]] | None = None
        self._dynamic: list[tuple[int, range, int]] = []
        self._rows: dict[int, tuple[int | None, list[tuple[int, int]]]] = {}
        self._methods: dict[int, TracedMethod] = {}
        self._il_maps: dict[tuple[int, int], bytes | None] = {}

    def add(self, ticks: int, payload: bytes) -> None:
        """Take a load event, or a method of a rundown."""
        if self._keep:
            self._events.append((ticks, payload))
        if payload.startswith(_LANDMARKS, runtime.CODE.size):
            _, _, address, size, _, _ = runtime.CODE.unpack_from(payload)
            which = payload.startswith(_LANDMARKS[1], runtime.CODE.size)
            if len(self._landmarks[which]) + size < _MAX_LANDMARK_BYTES:
                self._landmarks[which].update(range(address + 1, address + size + 1))
                pages = range(address >> 16, (address + size >> 16) + 1)
                self._pages.update((page & 0xFFFF).to_bytes(2, "little") for page in pages)

    def add_il_map(self, payload: bytes) -> None:
        if self._keep and (key := runtime.read_il_map_key(payload)):
            # The id of an unloaded method is used again, and then nothing says which body a map is of.
            known = self._il_maps.setdefault(key, payload)
            if known is not payload and known and runtime.read_il_map(known) != runtime.read_il_map(payload):
                self._il_maps[key] = None

    def switches_tracing_on(self, stack: bytes) -> bool | None:
        """Return None if the code that does so has no name yet."""
        switch_on, own_listener = self._landmarks
        # Two bytes of an address rule out nearly every stack, without decoding it.
        for page in self._pages:
            if switch_on and page in stack:
                addresses = self._addresses(stack)
                return not switch_on.isdisjoint(addresses) and own_listener.isdisjoint(addresses)
        return False if switch_on else None

    def _addresses(self, stack: bytes) -> tuple[int, ...]:
        return _stack_layout(len(stack), self.pointer_size).unpack_from(stack)

    def frames(self, stack: bytes, ticks: int) -> tuple[TracedMethod | None, ...]:
        """Return the methods of a stack that was taken at this time. None is code without a name."""
        # A return address can be the first byte after its method.
        rows = (self._row_at(address - 1, ticks) for address in self._addresses(stack))
        return tuple(None if row is None else self._method(row) for row in rows)

    def frame(self, stack: bytes, ticks: int, depth: int) -> StackFrame | None:
        """Return one of `frames`, with the place in it."""
        address = self._addresses(stack)[depth] - 1
        if (row := self._row_at(address, ticks)) is None or (method := self._method(row)) is None:
            return None
        payload = self._events[row][1]
        method_id, _, start, _, _, flags = runtime.CODE.unpack_from(payload)
        is_jitted = bool(flags & runtime.JITTED)
        il_map = self._il_maps.get((method_id, runtime.read_code_version(payload))) if is_jitted else None
        return StackFrame(method, address - start, is_jitted, runtime.read_il_map(il_map) if il_map else [])

    def methods(self) -> Iterator[TracedMethod]:
        """Yield every method that had code."""
        return filter(None, map(self._method, range(len(self._events))))

    def _row_at(self, address: int, ticks: int) -> int | None:
        ranges, rows = self._indexed()
        if address not in self._rows:
            found = ranges.find(address)
            tenants = [(loaded, row) for loaded, body, row in self._dynamic if address in body]
            self._rows[address] = (None if found is None else rows[found], tenants)
        row, tenants = self._rows[address]
        if row is None and tenants:
            # The memory of a dynamic method is used again once the method has been collected.
            earlier = [tenant for tenant in tenants if tenant[0] <= ticks]
            row = (earlier or tenants)[-1][1] if earlier or len(tenants) == 1 else None
        return row

    def _method(self, row: int) -> TracedMethod | None:
        if row not in self._methods:
            payload = self._events[row][1]
            _, module_id, _, _, token, _ = runtime.CODE.unpack_from(payload)
            try:
                names = runtime.read_code_names(payload)
            except ValueError:
                return None
            self._methods[row] = TracedMethod(names, self._module_of(module_id), token)
        return self._methods[row]

    def _indexed(self) -> tuple["Ranges", list[int]]:
        if self._index is None or self._index[0] != len(self._events):
            import numpy as np

            from ilfate.base.arrays import Ranges

            lasting, self._dynamic, self._rows = [], [], {}
            for row, (ticks, payload) in enumerate(self._events):
                _, _, address, size, _, flags = runtime.CODE.unpack_from(payload)
                if flags & runtime.DYNAMIC:
                    self._dynamic.append((ticks, range(address, address + size), row))
                else:
                    lasting.append((address, size, row))
            table = np.array(lasting, np.uint64).reshape(-1, 3)
            self._index = len(self._events), Ranges(table[:, 0], table[:, 1]), [row for *_, row in lasting]
        return self._index[1:]
