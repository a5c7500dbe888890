"""What a frame gains beyond its name and line: whether the runtime hides it, and the source around it."""

from functools import cache
from typing import TypeVar

from msgspec.structs import replace

from ilfate.build import Build
from ilfate.formats.ecma335.schema import RID_MASK, Table
from ilfate.managed.assembly import Assembly
from ilfate.managed.frameworks import is_framework_name
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.source_text import SourceText
from ilfate.queries.symbolicate.escapes import regex
from ilfate.queries.symbolicate.results import Frame, Place, SourceRow

_REACH = 2
_MOST_CANDIDATES = 4
_ATTRIBUTE = "System.Diagnostics.StackTraceHiddenAttribute"
# What has that attribute in the core library, whose IL is seldom at hand.
_HIDDEN = (
    r"System\.Runtime\.ExceptionServices\.ExceptionDispatchInfo::Throw"
    r"|System\.Runtime\.CompilerServices\.TaskAwaiter::"
    r"(?:ValidateEnd|HandleNonSuccessAndDebuggerNotification|ThrowForNonSuccess)"
    r"|System\.Runtime\.CompilerServices\.[\w`+]*TaskAwaiter(?:`1)?::GetResult"
    r"|System\.Threading\.Tasks\.ValueTask(?:`1)?::(?:get_Result|ThrowIfCompletedUnsuccessfully)"
    r"|System\.Threading\.Tasks\.Sources\.ManualResetValueTaskSourceCore`1::"
    r"(?:GetResult|ThrowForFailedGetResult)"
    r"|System\.ThrowHelper::.*|Internal\.Runtime\.CompilerHelpers\.ThrowHelpers::.*"
    r"|System\.Runtime\.TypeCast::.*"
)
_STARTUP = ("__Module___StartupCodeMain", "__Module___MainMethodWrapper")

_P = TypeVar("_P", bound=Place)


class Annotator:
    def __init__(self, build: Build) -> None:
        self._build = build
        self._marked, self._text = cache(_marked_hidden), cache(self._source_text)
        self.sourceless: dict[str, None] = {}
        """The user's files whose text was asked for and not found."""

    def with_hidden(self, frame: Frame, *, is_printed: bool = False) -> Frame:
        """Mark what the runtime would leave out. Of a frame that it chose to print, only inlinees can be."""
        inlined = tuple(replace(place, hidden=self._hides(place.method)) for place in frame.inlined)
        return replace(frame, hidden=not is_printed and self._is_hidden(frame), inlined=inlined)

    def _is_hidden(self, frame: Frame) -> bool:
        if not frame.methods:
            return (frame.symbol or "").endswith(_STARTUP)
        # The user's own methods may have been inlined into it.
        return all(map(self._hides, (*frame.methods, *(place.method for place in frame.inlined))))

    def _hides(self, method: MethodIdentity | None) -> bool:
        if method is None or regex(_HIDDEN).fullmatch(f"{method.type}::{method.name}"):
            return method is not None
        assembly = self._own_assembly(method)
        if assembly is None or not method.token:
            return False
        owner = Table.TypeDef << 24 | assembly.method_owners[method.token & RID_MASK]
        return not self._marked(assembly).isdisjoint((method.token, owner))

    def _own_assembly(self, method: MethodIdentity | None) -> Assembly | None:
        name = method and method.assembly
        return None if not name or is_framework_name(name) else self._build.inputs.assembly(name)

    def with_source(self, frame: Frame) -> Frame:
        return replace(self._with_source(frame), inlined=tuple(map(self._with_source, frame.inlined)))

    def _with_source(self, place: _P) -> _P:
        name, file = place.assembly, place.file
        if not name or is_framework_name(name) or file is None:
            return place
        assembly, rows = self._own_assembly(place.method), dict[int, str]()
        lines = [place.line] if place.line else place.lines[:_MOST_CANDIDATES]
        for line in lines if assembly else ():
            rows.update(self._text(assembly).around(file, line, _REACH if place.line else 0))
        if lines and not rows:
            self.sourceless[file] = None
        source = tuple(SourceRow(*row) for row in rows.items())
        return replace(place, source=source, source_url=assembly and assembly.lines.source_url(file))

    def _source_text(self, assembly: Assembly) -> SourceText:
        return SourceText(assembly.lines, self._build.location)

    @property
    def warnings(self) -> list[str]:
        remedy = "it needs the assembly, its PDB, and the file as it was compiled or <EmbedAllSources>"
        return [f"no source text for {file}; {remedy}" for file in list(self.sourceless)[:3]]


def _marked_hidden(assembly: Assembly) -> set[int]:
    return set(assembly.attributed(_ATTRIBUTE).tolist())
