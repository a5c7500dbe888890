"""A core dump's exception and stacks. Nothing else of the process's memory is read out."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TypeVar

from msgspec.structs import replace

from ilfate.base.errors import InputError
from ilfate.base.files import many_small_reads
from ilfate.base.limits import MAX_NESTING
from ilfate.base.text import inert, plural
from ilfate.build import Build
from ilfate.builds.manifest import Role
from ilfate.formats.native.core import CoreFile, CoreThread
from ilfate.formats.native.elf import ElfFile
from ilfate.formats.native.unwinding import Found, Stack, Unwinder
from ilfate.formats.nativeformat.crash_info import CrashInfo, NotedException, crash_text, parse_crash
from ilfate.managed.identity import MethodIdentity
from ilfate.queries.symbolicate.annotations import Annotator
from ilfate.queries.symbolicate.core_report import report
from ilfate.queries.symbolicate.escapes import regex
from ilfate.queries.symbolicate.frames import top_kind
from ilfate.queries.symbolicate.lines import Context
from ilfate.queries.symbolicate.locator import Locator
from ilfate.queries.symbolicate.logged import HEX, AddressKind, LogFrame
from ilfate.queries.symbolicate.names import MethodNames
from ilfate.queries.symbolicate.results import (
    Cause,
    Crash,
    Frame,
    Omitted,
    Repeat,
    Symbolication,
    ThreadStack,
    Thrown,
    Verdict,
)
from ilfate.queries.symbolicate.scanner import WrongBuildError
from ilfate.queries.symbolicate.session import MACHINERY, Options, module_of

# Linux's numbers, whatever the host's are.
_SIGNALS = {3: "SIGQUIT", 4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 11: "SIGSEGV"}
_SIGNALS |= {24: "SIGXCPU", 25: "SIGXFSZ", 31: "SIGSYS"}
_KINDS = {Found.RUNNING: AddressKind.FAULT, Found.FAULTED: AddressKind.NULL_REFERENCE}
_LONGEST_CYCLE, _FEWEST_TURNS, _FEWEST_FRAMES = 200, 4, 12
_KEPT_AT_EACH_END = 500
_DEEP = 1000
_PROBED, _SIGNAL_FRAME = 1 << 14, 1 << 10
_PAGE = 4096
_TRIED_VISITS = 8
_REMEDY = "give the build that crashed"
_CUT_REMEDY = "check 'ulimit -c' and the free space where it was written"

_T = TypeVar("_T")


class CoreReader:
    """Answers for one core and one build. Raises `WrongBuildError` unless the core ran that build."""

    def __init__(self, build: Build, core: CoreFile, options: Options) -> None:
        self._build, self._core, self._options = build, core, options
        self._names = MethodNames(build, options.framework_tokens)
        self._locator, self._annotator = Locator(build, self._names), Annotator(build)
        image = build.native.image
        if image is None:
            raise InputError(build.location, "a core dump needs the binary", "give the one that crashed")
        if not isinstance(image, ElfFile) or image.architecture != "x64":
            raise WrongBuildError(options.log_name, "is of Linux x64, unlike this build", _REMEDY)
        self._image = image
        with many_small_reads():
            self._base, self.proven = self._find_image()
        self._unwinder = Unwinder(core, image, self._base)
        self._frame = cache(self._locate)
        self._warnings: list[str] = []
        self.rank = (not self.proven, build.native.symbols is None)

    def _find_image(self) -> tuple[int, bool]:
        core, ours, name = self._core, self._image.build_id, self._options.log_name
        module, files = module_of(self._build, self._image, self._options.module), core.files()
        ids = {base: core.build_id(base) for base in files}
        for base in files:
            if ours and ids[base] == ours:
                return base, True
        for base in (base for base, path in files.items() if module.is_called(path)):
            if ids[base]:
                cause = f"comes from another build: its id is {ids[base]}, and this build's is {ours}"
                raise WrongBuildError(name, cause, _REMEDY)
            return base, False
        if len(core.buffer) < core.full_size and not core.mappings:
            raise InputError(name, "a core dump that is cut off before anything of use", _CUT_REMEDY)
        program = f": it is of {core.mappings[0].path}" if core.mappings else ""
        raise WrongBuildError(name, f"has nothing of {self._build.name}{program}", _REMEDY)

    def result(self) -> Symbolication:
        core, options = self._core, self._options
        with many_small_reads():
            noted = self._crash_info()
            stacks = [self._unwinder.stack(thread.registers) for thread in core.threads]
            threads = tuple(map(self._thread, core.threads, stacks))
            cause = self._cause(noted, len(stacks[0].frames) if stacks else 0)
        exception = noted.exception if noted else None
        signal = _SIGNALS.get(core.threads[0].signal) if core.threads else None
        crash = Crash(
            cause=cause,
            signal=signal,
            thread=core.threads[0].id if signal else None,
            message=noted.message if noted and cause is Cause.FAIL_FAST else None,
            exceptions=tuple(self._thrown(exception, 0)) if exception else (),
            threads=threads,
        )
        stacks_of_both: tuple[Thrown | ThreadStack, ...] = (*crash.exceptions, *threads)
        frames = [frame for stack in stacks_of_both for frame in stack.frames if frame.address is not None]
        verdict, text = self._verdict(frames), report(crash, self._build.name, options.all_frames)
        if verdict[0] is Verdict.CONTRADICTED:
            raise WrongBuildError(options.log_name, f"comes from another build: {verdict[1]}", _REMEDY)
        self._note_gaps(threads)
        build = self._build.info()
        warnings = (*build.warnings, *self._warnings, *self._annotator.warnings)
        return Symbolication(
            build, *verdict, tuple(frames), inert(text).encode(), crash=crash, warnings=warnings
        )

    def _verdict(self, frames: Sequence[Frame]) -> tuple[Verdict, str]:
        if self.proven:
            return Verdict.VERIFIED, f"the core has its build id {self._image.build_id}"
        if misfit := next((frame for frame in frames if frame.fits_build is False), None):
            return Verdict.CONTRADICTED, f"{misfit.input} follows no call"
        return Verdict.UNVERIFIED, "the core lacks the page with the build id"

    def _note_gaps(self, threads: Sequence[ThreadStack]) -> None:
        core = self._core
        if len(core.buffer) < core.full_size:
            share = f"{len(core.buffer) * 100 // core.full_size}%"
            self._warnings.append(f"the core is cut off, and has {share} of its bytes; {_CUT_REMEDY}")
        if searched := sum(any(frame.after_gap for frame in thread.frames) for thread in threads):
            self._warnings.append(
                f"{plural(searched, 'stack')} had to be searched, as this machine lacks the libraries that "
                "the process used; for every frame, run ilfate where it crashed"
            )
        self._warnings += (f"ignored {error}" for error in self._unwinder.unread)
        nameless = "with StackTraceSupport=false, names need the symbol file"
        self._build.note_missing(Role.SYMBOLS, "frames have no lines" if self._names.from_image else nameless)

    def _crash_info(self) -> CrashInfo | None:
        text = crash_text(self._core, self._image, self._base)
        noted = parse_crash(text) if text else None
        if noted is None and text != b"":
            self._warnings.append("the runtime's note of the crash cannot be read, so no exception is shown")
        return noted

    def _cause(self, noted: CrashInfo | None, depth: int) -> Cause | None:
        core = self._core
        if noted:
            return Cause.UNHANDLED_EXCEPTION if noted.is_unhandled else Cause.FAIL_FAST
        if not core.threads:
            return None
        signal, sp = _SIGNALS.get(core.threads[0].signal), core.threads[0].registers.sp
        if signal is None:
            return Cause.SNAPSHOT
        if signal == "SIGSEGV" and core.fault_address is not None:
            # If no room is left for the handler either, the kernel gives no address.
            room = _PROBED if depth > _DEEP else _SIGNAL_FRAME
            # Another mapping may lie just beyond the guard page.
            is_full = core.fault_address == 0 and not all(map(core.had, range(sp - room, sp, _PAGE)))
            if is_full or -_PROBED <= core.fault_address - sp <= _PAGE:
                return Cause.STACK_OVERFLOW
        return Cause.SIGNAL if core.fault_address is None else Cause.FAULT

    def _thrown(self, noted: NotedException, depth: int) -> Iterator[Thrown]:
        places, is_rethrown = [], False
        kind = top_kind(f"{noted.type}: ") or AddressKind.EITHER
        for frame in noted.stack:
            address = int(frame.ip, 16) if regex(f"0x{HEX}").fullmatch(frame.ip) else 0
            # A small number stands between the parts of a trace that was thrown again.
            if address >= _PAGE:
                places.append((address, kind, is_rethrown))
                kind = AddressKind.RETURN
            is_rethrown = address < _PAGE
        frames, context = [], Context((noted.type or "").rpartition(".")[2])
        for address, kind, is_rethrown in places:
            found = self._frame(address, kind, context.exception, context.above, is_rethrown)
            frames.append(self._annotator.with_hidden(found))
            if not regex(MACHINERY).search(str(found.method)):
                context = Context(above=found.methods)
        yield Thrown(type=noted.type, message=noted.message, depth=depth, frames=tuple(frames))
        for inner in noted.inner if depth < MAX_NESTING else ():
            yield from self._thrown(inner, depth + 1)

    def _thread(self, thread: CoreThread, stack: Stack) -> ThreadStack:
        places, repeats = collapsed(stack.frames)
        omitted = max(len(places) - 2 * _KEPT_AT_EACH_END, 0)
        if omitted:
            # Recursion without a fixed cycle, such as a parser's, can be a million frames deep.
            end = len(places) - _KEPT_AT_EACH_END
            late = [replace(each, start=each.start - omitted) for each in repeats if each.start >= end]
            repeats = [each for each in repeats if each.start + each.length <= _KEPT_AT_EACH_END] + late
            del places[_KEPT_AT_EACH_END:end]
            omitted = len(stack.frames) - len(places) - sum(r.length * (r.times - 1) for r in repeats)
        frames: list[Frame] = []
        for address, found in places:
            # A call that ends a method leaves no frame, so the one above says nothing of the line.
            frame = self._frame(address, _KINDS.get(found, AddressKind.RETURN), "", (), False)
            frames.append(replace(frame, after_gap=True) if found is Found.SEARCHED else frame)
        return ThreadStack(
            id=thread.id,
            frames=tuple(frames),
            repeats=tuple(repeats),
            omitted=Omitted(_KEPT_AT_EACH_END, omitted) if omitted else None,
            complete=stack.is_whole,
        )

    def _locate(
        self,
        address: int,
        kind: AddressKind,
        exception: str,
        above: tuple[MethodIdentity, ...] | None,
        is_rethrown: bool,
    ) -> Frame:
        offset = address - self._base
        logged = LogFrame(f"{self._build.name}+{offset:#x}", 0, 0, kind, image_offset=offset)
        self._locator.context = Context(exception, above, is_rethrown)
        frame = self._locator.locate(logged)
        if frame is None:
            return self._foreign(address, kind)
        if self.proven and frame.fits_build is False:
            frame = replace(frame, fits_build=None)
        return self._annotator.with_source(frame) if self._options.context else frame

    def _foreign(self, address: int, kind: AddressKind) -> Frame:
        """A number that lies in no file may be the process's data, so it is not shown."""
        if (mapping := self._core.mapping_at(address)) is None:
            return Frame("[code outside any file]")
        text = f"{mapping.path.rpartition('/')[2]}+{address - mapping.base:#x}"
        if library := self._unwinder.library(mapping.path, mapping.base):
            linked = address - mapping.base + library.base
            inside = linked - (kind is AddressKind.RETURN)
            if named := [(name, span.start) for name, span in library.exports if inside in span]:
                name, start = min(named, key=lambda pair: len(pair[0]))
                return Frame(text, symbol=name, offset=linked - start)
        return Frame(text)


def collapsed(frames: list[_T]) -> tuple[list[_T], list[Repeat]]:
    """Return the frames with each cycle that turns several times written once, and where those are."""
    kept: list[_T] = []
    repeats, last, position, floor = [], dict[_T, list[int]](), 0, 0
    while position < len(frames):
        frame = frames[position]
        # A cycle may pass through one place several times, so each recent visit is tried.
        for start in reversed(last.get(frame, [])[-_TRIED_VISITS:]):
            length = position - start
            if start < floor or length > _LONGEST_CYCLE:
                continue
            cycle, times = frames[start:position], 1
            while frames[start + times * length : start + (times + 1) * length] == cycle:
                times += 1
            if times >= _FEWEST_TURNS and times * length >= _FEWEST_FRAMES:
                repeats.append(Repeat(len(kept) - length, length, times))
                position = floor = start + times * length
                break
        else:
            last.setdefault(frame, []).append(position)
            kept.append(frame)
            position += 1
    return kept, repeats
