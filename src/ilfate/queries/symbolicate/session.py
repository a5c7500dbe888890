"""Symbolicating one log against one build, as the log arrives."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from ilfate.base.errors import InputError
from ilfate.base.text import inert, plural
from ilfate.build import Build
from ilfate.builds.manifest import Role
from ilfate.formats.native.sections import Binary
from ilfate.queries.symbolicate.annotations import Annotator
from ilfate.queries.symbolicate.escapes import regex
from ilfate.queries.symbolicate.lines import Context
from ilfate.queries.symbolicate.locator import Locator
from ilfate.queries.symbolicate.logged import AddressKind, LogFrame, Module
from ilfate.queries.symbolicate.names import MethodNames, PrintedMethod
from ilfate.queries.symbolicate.profiles import Profile
from ilfate.queries.symbolicate.results import Frame, Symbolication, Verdict
from ilfate.queries.symbolicate.rewriting import LogCodec, rewritten
from ilfate.queries.symbolicate.scanner import Passage, Scanner

_PAGE_SIZE = 4096

_HEADER = r"Exception(?: \(\w+\))?: |Process terminated\. (?P<violation>Access Violation)?"
_EXCEPTION = r"(\w+Exception)(?: \(\w+\))?: "
MACHINERY = r"System\.Runtime\.(?:Compiler|Exception)Services\.|ThrowHelpers?\."
_LONGEST_GAP = 20
_LONGEST_HELD = 10_000
# The runtime's functions that lie between a faulting instruction and its exception.
_FAULT_HANDLER = "GetClasslibException|ThrowHwEx"


class OutsideImageError(InputError):
    """Every address that the log gives for the image lies outside it."""


class Options(Struct, frozen=True):
    base: int | None = None
    exact: bool = False
    module: str | None = None
    log_name: str = "the log"
    framework_tokens: bool = True
    """Text shows no tokens, and finding the framework's means opening its assemblies."""
    context: bool = False
    all_frames: bool = False


class _Trace(Struct, eq=False):
    """Frames that follow one another. They came from one build, so one misfit discredits them all."""

    may_fault: bool = False
    """Whether a faulting instruction is still to come, under the frames of the runtime's handler."""
    under_handler: bool = False
    fits: bool = False
    contradicts: bool = False
    gap: int = 0
    """The lines since its last frame."""


class _Counts(Struct):
    """What a log's frames say about whether it came from a build."""

    inside: int = 0
    named: int = 0
    fitting: int = 0
    misfits: int = 0
    first_misfit: str = ""
    assumed: int = 0
    """The misfits that the log does not call return addresses."""
    unlikely: int = 0
    """Frames in a shape that this build would not have printed. They only break ties."""
    outside: int = 0
    first_outside: str = ""
    unplaced: int = 0
    """Absolute addresses for which the log gives no base."""
    unfound_symbols: int = 0
    unprintable: int = 0
    """Frames that name a method, where this build has no names to print. They may be another module's."""

    def add_misfit(self, reason: str) -> None:
        self.misfits += 1
        self.first_misfit = self.first_misfit or reason


class Symbolicator:
    """Takes a log in pieces of any size, and gives it back with the frames of one build rewritten."""

    def __init__(self, build: Build, options: Options) -> None:
        self._build, self._options, self._codec = build, options, LogCodec(options.log_name)
        self._names = MethodNames(build, options.framework_tokens)
        self._locator = Locator(build, self._names)
        module = module_of(build, self._locator.binary, options.module)
        self._scanner = Scanner(options.log_name, module, options.base)
        self._profile, self._annotator = Profile(self._locator, module, options.base), Annotator(build)
        self._has_frames = False
        self._counts, self._exceptions = _Counts(), list[str]()
        self._trace: _Trace | None = None
        self._held: list[tuple[Passage, list[tuple[LogFrame, Frame]], _Trace | None]] = []

    def feed(self, data: bytes, *, final: bool = False) -> tuple[bytes, list[Frame]]:
        """Return the output and the frames that are ready. The last piece must be `final`.

        A trace is held back until it ends, or until an empty piece says that the log has paused.
        Raises `InputError` if the log is not text, or carries the id of another build.
        """
        lines, profile = self._codec.lines(data, final), self._profile
        if profile.is_recognised or (not self._has_frames and profile.recognises(lines)):
            before = "".join(passage.text for passage in self._scanner.scan((), final=True))
            text, sampled = profile.rewrite(lines)
            return self._codec.encode(before + text), sampled
        for passage in self._scanner.scan(lines, final):
            self._hold(passage)
        end = len(self._held)
        if self._trace and data and not final:
            start = next((at for at, held in enumerate(self._held) if held[2] is self._trace), end)
            end = start if end - start < _LONGEST_HELD else end
        parts, frames = [], []
        for passage, found, trace in self._held[:end]:
            if trace and (trace.contradicts or (self._counts.misfits and not trace.fits)):
                frames += [Frame(frame.input, fits_build=frame.fits_build) for _, frame in found]
                parts.append(passage.text)
            else:
                frames += [frame for _, frame in found]
                parts.append(
                    inert(rewritten(passage, found, self._options.all_frames)) if found else passage.text
                )
        del self._held[:end]
        return self._codec.encode("".join(parts)), frames

    def result(self, output: bytes, frames: Sequence[Frame]) -> Symbolication:
        """Return what the log came to. Raises `InputError` if all its addresses lay outside the image."""
        if self._counts.outside and not self._counts.inside:
            raise OutsideImageError(
                self._options.log_name, self._outside(), "check the build, and any --base"
            )
        warnings, build = self._warnings(), self._build.info()
        unknown = (
            None if self._has_frames or self._profile.is_recognised else self._scanner.finder.unknown_line
        )
        return Symbolication(
            build,
            *self._verdict(),
            tuple(frames),
            output,
            unknown_line=unknown,
            warnings=(*build.warnings, *warnings),
        )

    @property
    def proven(self) -> bool:
        """Whether the log has this build's id."""
        return self._scanner.matched_id is not None

    @property
    def rank(self) -> tuple[int, ...]:
        """Sorts the build that fits a log best first."""
        counts, order = self._counts, list(Verdict).index(self._verdict()[0])
        if (profile := self._profile).is_recognised:
            return not profile.named, order, profile.misfits, -profile.named
        ties = -counts.inside, counts.unlikely, -counts.named
        return not self.proven, not counts.inside, order, counts.misfits, *ties

    def _verdict(self) -> tuple[Verdict, str]:
        counts = self._counts
        if self._profile.is_recognised:
            return self._profile.verdict
        if counts.misfits:
            checked = plural(counts.misfits + counts.fitting, "frame")
            return (
                Verdict.CONTRADICTED,
                f"{counts.misfits:,} of {checked} cannot be its: {counts.first_misfit}",
            )
        if self.proven:
            return Verdict.VERIFIED, f"the log has its {self._scanner.matched_id}"
        if counts.unprintable:
            return Verdict.UNVERIFIED, "the log names methods, but the build has no stack-trace data"
        if fitting := counts.fitting:
            every = "the one return address" if fitting == 1 else f"each of {fitting:,} return addresses"
            return Verdict.VERIFIED, f"{every} follows a call instruction"
        if not counts.inside:
            return Verdict.UNVERIFIED, "the log has no frame of it"
        has_image = self._build.native.image is not None
        lack = "no return address" if has_image else "return addresses cannot be checked without the image"
        return Verdict.UNVERIFIED, f"the log has no build id, and {lack}"

    def _warnings(self) -> tuple[str, ...]:
        """Return why frames were left as they were, or have less than they could."""
        counts, found = self._counts, self._annotator.warnings
        if self._profile.unplaced:
            remedy = "record with -g, or give perf script --show-mmap-events"
            found.append(f"no load address for {plural(self._profile.unplaced, 'frame')}; {remedy}")
        if counts.outside:
            found.append(self._outside())
        if counts.misfits and counts.assumed == counts.misfits:
            found.append("addresses were taken for return addresses; if they are instructions, give --exact")
        if counts.unplaced:
            remedy = "give --base, or add the debugger's list of images (info proc mappings, image list, lm)"
            found.append(f"no load address for {plural(counts.unplaced, 'frame')}; {remedy}")
        if not counts.inside and (others := self._scanner.finder.other_modules):
            listed = ", ".join(name for name, _ in others.most_common(3))
            found.append(f"the frames are of {listed}; if the binary ran under that name, give --module")
        if counts.inside or counts.unfound_symbols or self._profile.is_recognised:
            nameless = "with StackTraceSupport=false, names need the symbol file"
            consequence = "frames have no lines" if self._names.from_image else nameless
            self._build.note_missing(Role.SYMBOLS, consequence)
        return tuple(found)

    def _outside(self) -> str:
        more = f" (and {self._counts.outside - 1:,} more)" * (self._counts.outside > 1)
        size = _size_of(self._locator.binary)
        return f"{self._counts.first_outside}{more} lies outside the image's code ({size:#x} bytes in all)"

    def _hold(self, passage: Passage) -> None:
        text, trace = passage.text, self._trace
        if ("Exception" in text or "terminated" in text) and (header := regex(_HEADER).search(text)):
            is_inner = "---" in text[: header.start()]
            trace = trace if is_inner else _Trace(may_fault=bool(header["violation"]))
            # The frames of the innermost exception come first.
            self._exceptions = self._exceptions[-_LONGEST_GAP:] * is_inner + regex(_EXCEPTION).findall(text)
            self._locator.context = Context("".join(self._exceptions[-1:]))
        elif "--- End of inner" in text:
            del self._exceptions[-1:]
            self._locator.context = Context("".join(self._exceptions[-1:]))
        elif "--- End of" in text:
            self._locator.context.is_rethrown = True
        found = []
        if passage.frames:
            trace, self._has_frames = trace or _Trace(), True
            trace.gap, misfits = 0, self._counts.misfits
            found = [(one, frame) for one in passage.frames if (frame := self._frame(one, trace))]
            trace.contradicts |= self._counts.misfits > misfits
            trace.fits |= any(frame.fits_build for _, frame in found)
        elif trace:
            trace.gap += 1
        self._trace = trace if trace and trace.gap < _LONGEST_GAP else None
        self._held.append((passage, found, trace))

    def _frame(self, logged: LogFrame, trace: _Trace) -> Frame | None:
        if self._options.exact and logged.kind is AddressKind.BARE:
            logged.kind = AddressKind.FAULT
        if logged.is_top or logged.kind is AddressKind.FAULT:
            self._locator.context = Context()
        frame = self._locator.locate(logged)
        is_handler = bool(regex(_FAULT_HANDLER).search(f"{logged.text} {frame and frame.symbol}"))
        faulted = frame and (trace.under_handler or (trace.may_fault and frame.fits_build is False))
        if faulted and logged.kind is AddressKind.RETURN and not is_handler:
            trace.may_fault = False
            frame = self._locator.locate(replace(logged, kind=AddressKind.NULL_REFERENCE))
        trace.under_handler = is_handler
        if not regex(MACHINERY).search(logged.text):
            self._locator.context = Context(above=frame.methods if frame else ())
        # An id is proof, so a debugger's odd frame says nothing. A trace may be of another run in the log.
        if frame and frame.fits_build is False and self.proven and not logged.by_runtime:
            frame = replace(frame, fits_build=None)
        self._count(logged, frame)
        if frame and logged.by_runtime:
            frame = self._annotator.with_hidden(frame, is_printed=self._names.from_image)
        return self._annotator.with_source(frame) if frame and self._options.context else frame

    def _count(self, logged: LogFrame, frame: Frame | None) -> None:
        counts = self._counts
        offset = logged.image_offset
        outside = offset is not None and not self._locator.holds_code(offset)
        if outside and (logged.ours or logged.alone):
            counts.outside += 1
            counts.first_outside = counts.first_outside or logged.text
        if frame is None:
            counts.unplaced += offset is None and logged.absolute is not None and logged.ours is not False
            counts.unfound_symbols += bool(logged.ours) and logged.symbol is not None
            if logged.method and logged.offset is not None:
                if self._names.has_type_of(PrintedMethod.parse(logged.method)):
                    counts.add_misfit(f"it has no {logged.method}")
                counts.unprintable += self._build.native.maps is not None and not self._names.from_image
            return
        counts.inside += not outside
        counts.named += bool(frame.method or frame.symbol)
        counts.fitting += frame.fits_build is True
        counts.unlikely += self._is_unlikely(logged, frame)
        if frame.fits_build is False:
            counts.assumed += logged.kind is AddressKind.BARE and not outside
            counts.add_misfit(f"{logged.text} {'lies outside its code' if outside else 'follows no call'}")

    def _is_unlikely(self, logged: LogFrame, frame: Frame) -> bool:
        """The runtime names a method if it can, and from .NET 11 on gives no offset with the name."""
        if logged.method is None:
            return logged.by_runtime and frame.method is not None and self._names.from_image
        has_offsets = (self._build.native.dotnet_version or 0) < 11
        return not self._names.from_image or has_offsets != (logged.offset is not None)


def module_of(build: Build, binary: Binary, renamed: str | None) -> Module:
    file = build.manifest.files.get(Role.IMAGE)
    names = [f"{build.name}{suffix}" for suffix in ("", ".exe", ".dll", ".so", ".dylib")]
    names += filter(None, (renamed, file.name if file else None))
    is_library = file is not None and file.name.endswith(".so")
    # Android loads only libraries whose names start so.
    names += [f"lib{build.name}.so"] * is_library
    # The kernel counts from the page at which the mapping of code starts.
    code = next((segment for segment in binary.segments if segment.executable), None)
    page = 0 if code is None else (code.address - binary.base) // _PAGE_SIZE * _PAGE_SIZE
    file_page = page if code is None or file is None else code.file_offset // _PAGE_SIZE * _PAGE_SIZE
    size = 0 if is_library else _size_of(binary)
    return Module(names, binary.build_id, binary.timestamp, page, file_page, size)


def _size_of(binary: Binary) -> int:
    return max((section.addresses.stop - binary.base for section in binary.sections), default=0)
