"""The stack of a thread in a core dump."""

import os
import re
import struct
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from itertools import islice
from typing import NamedTuple

from ilfate.base.errors import InputError
from ilfate.base.files import DiskFile
from ilfate.base.stages import Stages
from ilfate.formats.native.call_frames import CFA, FP, PC, SP, FrameRule, Value
from ilfate.formats.native.core import CoreFile, Registers
from ilfate.formats.native.elf import ElfFile

_MAX_FRAMES = 1 << 22
_MAX_SIGNALS = 64
_SEARCHED_BYTES = 1 << 16
_CHECKED_FRAMES, _CHECKED_CALLS, _TRIED_POINTERS = 24, 4, 8
# RhpThrowHwEx, which no rule leads out of: it aligns the stack, and pushes the faulting rip, rsp and rbp.
_THROW_FOR_FAULT = rb"(?s)\x48\x89\xe0\x48\x83\xe4\xf0.{0,120}?\x48\x8d\x94\x24(.{4})"
_JUMP = rb"(?s)(?=(?:\xe9|\x0f[\x80-\x8f])(.{4}))"
_INDIRECT_JUMP = rb"\xff[\x20-\x27\x60-\x67\xa0-\xa7\xe0-\xe7]"
_SHORT_FUNCTION, _LONGEST_FUNCTION = 1 << 8, 1 << 15


def _assumed(register: int, offset: int, saves_pointer: bool) -> FrameRule:
    saved = {FP: Value(CFA, -16, True)} if saves_pointer else {}
    return FrameRule(
        range(0), {CFA: Value(register, offset, False), PC: Value(CFA, -8, True), **saved}, False
    )


# The runtime's C++ has no rules, but keeps frame pointers: from `push rbp; mov rbp, rsp` until `ret`.
_BY_FRAME_POINTER = _assumed(FP, 16, True)
_WITHOUT_FRAME = {
    b"\x55": _assumed(SP, 8, False),
    b"\x48\x89\xe5": _assumed(SP, 16, True),
    b"\xc3": _assumed(SP, 8, False),
}


class Found(Enum):
    """How a frame was found."""

    RUNNING = auto()
    """Its address is the next instruction, and not a return address."""
    CALLER = auto()
    FAULTED = auto()
    """The runtime turned its fault into an exception."""
    SEARCHED = auto()
    """A caller, after a gap that no rule led over."""


class Stack(NamedTuple):
    frames: list[tuple[int, Found]]
    is_whole: bool
    """False if it is known to go on beyond what could be read."""


_Step = tuple[Registers, Found]


class Unwinder:
    """Follows each file's unwind rules. A library is used if this machine has the very same one."""

    def __init__(self, core: CoreFile, image: ElfFile, base: int) -> None:
        self._core, self._image, self._base, self._bias = core, image, base, base - image.base
        self.library, self._rule = cache(self._open_library), cache(self._find_rule)
        self._fault_context = cache(self._find_fault_context)
        self.unread: list[InputError] = []
        """Why libraries that are here could not be used."""

    def _open_library(self, path: str, base: int) -> ElfFile | None:
        # Two slashes would make Windows contact whichever host they name.
        if not re.match(r"/[^/\\]", path) or not (wanted := self._core.build_id(base)):
            return None
        # Unlike `Path.is_file`, this answers False for a path that no file could have.
        if not os.path.isfile(path):  # noqa: PTH113
            return None
        try:
            library = ElfFile(DiskFile(path).buffer, Stages())
            return library if library.build_id == wanted and library.call_frames else None
        except InputError as error:
            self.unread.append(error)
            return None

    def _is_ours(self, address: int) -> bool:
        return address - self._bias in self._image

    def _find_rule(self, address: int) -> FrameRule | None:
        file: ElfFile | None = self._image
        base = self._base
        if not self._is_ours(address):
            if (mapping := self._core.mapping_at(address)) is None:
                return None
            file, base = self.library(mapping.path, mapping.base), mapping.base
        linked = address - base + file.base if file else 0
        rule = file.call_frames.at(linked) if file and file.call_frames else None
        section = self._image.section_at(linked) if file is self._image else None
        return rule or (_BY_FRAME_POINTER if section and section.executable else None)

    def _rule_for(self, pc: int, found: Found) -> FrameRule | None:
        rule = self._rule(pc - (found in (Found.CALLER, Found.SEARCHED)))
        if rule is _BY_FRAME_POINTER and found is Found.RUNNING:
            code = self._code(range(pc - self._bias, pc - self._bias + 3))
            return next((own for start, own in _WITHOUT_FRAME.items() if code.startswith(start)), rule)
        return rule

    def _is_return_address(self, pc: int) -> bool:
        if self._is_ours(pc):
            return self._image.follows_call(pc - self._bias)
        return self._core.mapping_at(pc) is not None

    def stack(self, registers: Registers) -> Stack:
        frames: list[tuple[int, Found]] = []
        step: _Step | None = registers, Found.RUNNING
        signals = 0
        while step and len(frames) < _MAX_FRAMES and signals < _MAX_SIGNALS:
            registers, found = step
            frames.append((registers.pc, found))
            rule = self._rule_for(registers.pc, found)
            if rule and rule.rules.get(PC) is None:
                return Stack(frames, True)
            step = (rule and self._caller(registers, rule)) or self._search(registers)
            signals += bool(rule and rule.is_signal)
        # Threads start in the C library, so a stack that ends in a library has lost none of the image's.
        ends_outside = not self._is_ours(registers.pc) and self._core.mapping_at(registers.pc) is not None
        has_ours = any(self._is_ours(pc) for pc, _ in frames)
        has_memory = self._core.word(registers.sp) is not None
        return Stack(frames, not step and ends_outside and has_memory and has_ours)

    def _caller(self, registers: Registers, rule: FrameRule) -> _Step | None:
        word, rules = self._core.word, rule.rules
        if (context := self._fault_context(registers.pc, rule.function)) is not None:
            pc, sp, fp = (word(registers.sp + context + 8 * number) for number in range(3))
            return (Registers(pc, sp, fp), Found.FAULTED) if pc and sp and sp > registers.sp else None
        known = {SP: registers.sp, FP: registers.fp}

        def value(of: Value | None) -> int | None:
            if of is None or (start := known.get(of.register)) is None:
                return None
            return word(start + of.offset) if of.is_saved else start + of.offset

        known[CFA] = sp = value(rules.get(CFA))
        pc, fp = value(rules.get(PC)), value(rules[FP]) if FP in rules else registers.fp
        # A signal's handler may have a stack of its own.
        if not pc or sp is None or (sp <= registers.sp and not rule.is_signal):
            return None
        if not rule.function and not self._is_return_address(pc):
            return None
        return Registers(pc, sp, fp), Found.RUNNING if rule.is_signal else Found.CALLER

    def _find_fault_context(self, pc: int, function: range) -> int | None:
        if not self._is_ours(pc) or not (found := re.match(_THROW_FOR_FAULT, self._code(function[:160]))):
            return None
        is_ready = pc - self._bias >= function.start + found.end()
        return int.from_bytes(found[1], "little") if is_ready else None

    def _code(self, function: range) -> bytes:
        code = self._image.mapped(function.start)
        return b"" if code is None else code.read(0, min(len(code), len(function)), "code")

    def _search(self, registers: Registers) -> _Step | None:
        """Return the nearest return address on the stack from which the image's rules lead soundly on."""
        data = self._core.read(registers.sp, _SEARCHED_BYTES)
        words = struct.unpack_from(f"<{len(data) // 8}Q", data)
        is_leaving = not self._is_ours(registers.pc)
        for number, pc in enumerate(words):
            if not (is_leaving and self._is_ours(pc) and self._can_enter(pc, None)):
                continue
            sp = registers.sp + 8 * number + 8
            # The frame pointer is still in its register, or one of the skipped frames saved it.
            saved = {fp for fp in (registers.fp, *words[:number]) if fp and 0 <= fp - sp < _SEARCHED_BYTES}
            for fp in (None, *sorted(saved)[:_TRIED_POINTERS]):
                if self._is_sound(Registers(pc, sp, fp)):
                    return Registers(pc, sp, fp), Found.SEARCHED
        return None

    def _is_sound(self, registers: Registers) -> bool:
        """A stack is full of old return addresses. Their callers have since called something else."""
        for depth in range(_CHECKED_FRAMES):
            if (rule := self._rule(registers.pc - 1)) is None:
                return False
            if rule.rules.get(PC) is None:
                return True
            if (step := self._caller(registers, rule)) is None:
                return False
            inner, (registers, found) = registers.pc - self._bias, step
            if found is Found.FAULTED:
                return True
            if not self._is_return_address(registers.pc):
                return False
            if not self._is_ours(registers.pc):
                return depth > 0
            function = rule.function or range(inner - _LONGEST_FUNCTION, inner)
            if depth < _CHECKED_CALLS and not self._can_enter(registers.pc, function):
                return False
        return True

    def _can_enter(self, return_address: int, function: range | None) -> bool:
        """Return whether a call can have led to a function of the image or, given None, out of the image."""
        image, address = self._image, return_address - self._bias
        if not image.follows_call(address):
            return False
        if (target := image.call_target(address)) is None:
            return True
        for each in islice(self._tail_calls(target), 64):
            section = None if each is None else image.section_at(each)
            if each is None or (
                each in function if function else section and section.name.startswith(".plt")
            ):
                return True
        return False

    def _tail_calls(self, target: int) -> Iterator[int | None]:
        """Yield a function, and where it may jump to. None is a target that only a register holds."""
        yield target
        if rule := self._rule(target + self._bias):
            function = rule.function or range(target, target + _SHORT_FUNCTION)
            section, code = self._image.section_at(target), self._code(function)
            if section and section.name.startswith(".plt"):
                return
            for jump in re.finditer(_JUMP, code):
                onward = function.start + jump.end(1) + int.from_bytes(jump[1], "little", signed=True)
                if onward not in function and onward in self._image:
                    yield onward
            if target in self._image.managed_code and re.search(_INDIRECT_JUMP, code[-8:]):
                yield None
