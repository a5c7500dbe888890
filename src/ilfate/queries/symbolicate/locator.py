"""From a frame as a log writes it to its function, method and line."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from ilfate.base.errors import InputError
from ilfate.build import Build
from ilfate.formats.signatures import body_role
from ilfate.index.mangling import async_part
from ilfate.managed.identity import MethodIdentity
from ilfate.queries.symbolicate.lines import Context, Function, Lines
from ilfate.queries.symbolicate.logged import AddressKind, LogFrame
from ilfate.queries.symbolicate.names import BodyMethods, MethodNames, PrintedMethod
from ilfate.queries.symbolicate.results import Frame, FrameCandidate


class Locator:
    """Needs the image or its symbol file. Only with the image can it check return addresses."""

    def __init__(self, build: Build, names: MethodNames) -> None:
        self._image, self._symbols, self._names = build.native.image, build.native.symbols, names
        if (binary := self._image or self._symbols) is None:
            remedy = "only its frames need this" if build.manifest.deployment else "give the publish folder"
            raise InputError(build.location, "no Native AOT binary or symbol file", remedy)
        self.binary, self._build, self._lines = binary, build, Lines(build, names, self._function)
        self.context = Context()
        self._code = [(s.address - binary.base, s.size) for s in binary.sections if s.executable]

    def holds_code(self, image_offset: int) -> bool:
        """A return address may lie just past a section's last instruction."""
        return any(0 <= image_offset - start <= size for start, size in reversed(self._code))

    def locate(self, logged: LogFrame) -> Frame | None:
        """Return what a frame stands for; None if nothing shows that it is the image's."""
        if logged.image_offset is not None:
            address = self.binary.base + logged.image_offset
            if self.holds_code(logged.image_offset):
                return self._at(logged, address)
            outside = Frame(logged.text, address=address if address >= 0 else None, fits_build=False)
            return outside if logged.ours else None
        if logged.method is not None:
            return self._printed(logged, PrintedMethod.parse(logged.method))
        start = self._symbol_addresses.get(logged.symbol or "")
        if start is None:
            return None
        if logged.offset is not None:
            return self._at(logged, start + logged.offset)
        # Any program has a `main`; only a method's symbol shows whose frame it is.
        function = self._function(start)
        return self._frame(logged, function) if function and function.managed else None

    @cached_property
    def _symbol_addresses(self) -> dict[str, int | None]:
        """Static functions of the native runtime may share a name; those have None."""
        if self._symbols is None:
            return {}
        code = self._symbols.code_symbols
        addresses: dict[str, int | None] = {}
        for name, address in zip(code.names, code.addresses.tolist(), strict=True):
            addresses[name] = address if addresses.get(name, address) == address else None
        return addresses

    def _function(self, address: int) -> Function | None:
        if self._symbols is not None:
            code = self._symbols.code_symbols
            if (row := code.ranges.find(address)) is None:
                return None
            return Function(
                code.addresses.item(row), code.spans.item(row), code.names[row], code.managed.item(row)
            )
        assert self._image is not None
        extents = self._image.extents
        if (row := extents.ranges.find(address)) is None:
            return None
        return Function(int(extents.starts[row]), int(extents.sizes[row]), None, managed=True)

    def _judge(self, address: int, kind: AddressKind) -> tuple[int, bool | None]:
        """Return an address inside the frame's instruction, and whether a return address follows a call."""
        image = self._image
        if kind is AddressKind.CALL and image is not None:
            return address, image.follows_call(address + (4 if image.architecture == "arm64" else 1))
        if kind in (AddressKind.FAULT, AddressKind.CALL) or (
            kind is AddressKind.BARE and self._is_entry(address)
        ):
            return address, None
        if image is None:
            return (address if kind is AddressKind.NULL_REFERENCE else address - 1), None
        follows_call = image.follows_call(address)
        if (
            kind in (AddressKind.EITHER, AddressKind.HARDWARE, AddressKind.NULL_REFERENCE)
            and not follows_call
        ):
            return address, None
        # A fault in a helper of the runtime's is blamed on its caller. A method would have its own frame.
        if kind is AddressKind.NULL_REFERENCE and (image.call_target(address) or 0) in image.managed_code:
            return address, None
        return address - 1, follows_call

    def _is_entry(self, address: int) -> bool:
        """Return whether a function starts here, and no call that ends the one before returns here."""
        function = self._function(address)
        if function is None or function.start != address:
            return False
        may_return_here = self._image is None or self._image.follows_call(address)
        return not (self._function(address - 1) and may_return_here)

    def _at(self, logged: LogFrame, address: int) -> Frame:
        instruction, fits = self._judge(address, logged.kind)
        if (function := self._function(instruction)) is None:
            return Frame(logged.text, address=address, fits_build=fits)
        return self._frame(logged, function, address, instruction, fits)

    def _frame(
        self,
        logged: LogFrame,
        function: Function,
        address: int | None = None,
        instruction: int | None = None,
        fits: bool | None = None,
    ) -> Frame:
        start, symbol, symbols = function.start, function.symbol, self._symbols
        named = self._names.at(start, symbol) if function.managed else BodyMethods()
        first = symbols.first_line(start, function.size or 1) if symbols else None
        place = (
            {} if instruction is None else self._lines.at(function, named.method, instruction, self.context)
        )
        file = place.pop("file", None) or (first.file if first and instruction is None else None)
        part = async_part(symbol or "")
        return Frame(
            logged.text,
            address=address,
            offset=None if address is None else address - start,
            symbol=symbol,
            method=named.method,
            file=file,
            first_line=first.line if first and first.file == file else None,
            role=body_role(part, self._build.inputs.is_async(named.method))
            if part or self._is_async_possible
            else None,
            candidates=tuple(FrameCandidate(method=method, symbol=symbol) for method in named.candidates),
            shared_body=named.shared,
            fits_build=fits,
            **place,
        )

    @cached_property
    def _is_async_possible(self) -> bool:
        return (self._build.native.dotnet_version or 0) >= 11

    def _printed(self, logged: LogFrame, printed: PrintedMethod) -> Frame | None:
        """Each overload and instantiation that fits the text is tried, and the call before it decides."""
        functions = [function for start in self._names.starts(printed) if (function := self._function(start))]
        frames = [self._in_function(logged, function) for function in functions]
        if logged.offset is None:
            frames = self._without_offsets(functions, frames)
        frames = [frame for frame in frames if frame.fits_build is not False] or frames
        # The top of a trace need not follow a call, but where one body has a call there, it was that one.
        if logged.kind is AddressKind.EITHER:
            frames = [frame for frame in frames if frame.fits_build] or frames
        return _merge(frames) if frames else None

    def _without_offsets(self, functions: list[Function], frames: list[Frame]) -> list[Frame]:
        """Return a frame for each method, with the lines that any of its bodies can be at."""
        readings: dict[object, list[tuple[Function, Frame]]] = {}
        for function, frame in zip(functions, frames, strict=True):
            if frame.role != "resume_stub":
                readings.setdefault((frame.method, frame.method and frame.method.token), []).append(
                    (function, frame)
                )
        found = []
        for pairs in readings.values():
            bodies = [pair for pair in pairs if pair[1].role != "async_thunk"] or pairs
            frame = _merge([frame for _, frame in bodies])
            place = (
                self._lines.without_offset([function for function, _ in bodies], frame.method, self.context)
                if frame.method
                else {}
            )
            found.append(replace(frame, **place) if place.get("file") else frame)
        return found

    def _in_function(self, logged: LogFrame, function: Function) -> Frame:
        if logged.offset is None:
            return self._frame(logged, function)
        if logged.offset > function.size:
            return replace(self._frame(logged, function), offset=logged.offset, fits_build=False)
        address = function.start + logged.offset
        instruction, fits = self._judge(address, logged.kind)
        return self._frame(
            logged, function, address, min(instruction, function.start + function.size - 1), fits
        )


def _agreed(frames: Sequence[Frame], *fields: str) -> dict[str, Any]:
    """Return the position and the other fields in which all the frames agree. A line needs its file."""
    if frames[0].file and all(frame.file == frames[0].file for frame in frames):
        fields += ("file", "first_line")
    values = {field: {getattr(frame, field) for frame in frames} for field in fields}
    agreed = {field: found.pop() for field, found in values.items() if len(found) == 1}
    if "file" in agreed and all(frame.line or frame.lines for frame in frames):
        lines = sorted({line for frame in frames for line in frame.lines or [frame.line or 0]})
        agreed |= {"line": lines[0]} if len(lines) == 1 else {"lines": tuple(lines)}
    return agreed


def _merge(frames: list[Frame]) -> Frame:
    """Return what several readings of one frame have in common, with each method among the candidates."""
    if len(frames) == 1:
        return frames[0]
    instantiations: dict[tuple[MethodIdentity, int | None], list[Frame]] = {}
    for frame in frames:
        for method in frame.methods:
            instantiations.setdefault((method, method.token), []).append(frame)
    candidates = tuple(
        FrameCandidate(method=method, **_agreed(readings, "symbol", "address"))
        for (method, _), readings in instantiations.items()
    )
    methods = {frame.method for frame in frames}
    if len(methods) > 1:
        methods = {method and MethodIdentity(method.assembly, method.type, method.name) for method in methods}
    return Frame(
        frames[0].input,
        method=methods.pop() if len(methods) == 1 else None,
        offset=frames[0].offset,
        candidates=candidates if len(candidates) > 1 else (),
        **_agreed(frames, "fits_build", "role", "inlined"),
    )
