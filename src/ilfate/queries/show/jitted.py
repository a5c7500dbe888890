"""The machine code that the JIT makes for a method, from its own disassembler.

The JIT's patterns are not ours. It is asked for more than is wanted; the trace then says exactly which method
each listing is of, and the pattern chooses among those.
"""

import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from msgspec import Struct

from ilfate.base.answers import Answer, LibraryOnly
from ilfate.base.errors import InputError, NoMatchError
from ilfate.base.files import DiskFile
from ilfate.base.text import plural
from ilfate.formats.jit_listing import JitListing, read_listings
from ilfate.jit.compilations import Compilation, Tier
from ilfate.jit.methods import NamesTracedMethod, TracedMethod
from ilfate.jit.selection import MethodFilter, nothing_matches
from ilfate.jit.trace import Trace
from ilfate.managed.assembly import Assembly
from ilfate.managed.patterns import Pattern

# A message to the runtime holds 64 KB.
_MAX_SELECTOR = 16_000
_NEVER_COMPILED = (
    "it was never called, was inlined into its callers, or ran as precompiled code"
    " (set DOTNET_ReadyToRun=0 to have the JIT compile that)"
)


class JittedBody(Struct, frozen=True):
    tier: Tier | None
    jit_tier: str | None
    """The JIT's own name for it, which also says whether the code counts calls and branches."""
    start_ms: float
    native_size: int | None
    lines: tuple[str, ...] | None
    """The JIT's text. None if it is missing, cut off, or mixed with that of another thread."""


class JittedMethod(Struct, NamesTracedMethod, frozen=True):
    method: LibraryOnly[TracedMethod]
    process: int | None
    bodies: tuple[JittedBody, ...]
    """In order of compilation."""

    @property
    def traced(self) -> TracedMethod:
        return self.method


class JittedCode(Answer, frozen=True):
    command = "show"
    methods: tuple[JittedMethod, ...]
    """One for each instantiation, in each process."""


class Disassembly:
    """A context manager. Give a `JitMonitor` its `environment` and `variables`, and afterwards `read`."""

    def __init__(self, pattern: str, *, framework: bool = False, encodings: bool = False) -> None:
        self._pattern, self._framework = Pattern(pattern), framework
        self.environment = {
            # The runtime notes which names are set before we can reach it. These select and write nothing.
            "DOTNET_JitDisasm": "-",
            "DOTNET_JitStdOutFile": os.devnull,
            "DOTNET_JitDisasmWithCodeBytes": str(int(encodings)),
            # Its lines would land in the middle of other threads' listings.
            "DOTNET_JitDisasmSummary": "0",
        }

    def __enter__(self) -> Self:
        # On Windows, a process that the program left running still has its file open.
        self._folder = tempfile.TemporaryDirectory(prefix="ilfate-", ignore_cleanup_errors=True)
        self._files: dict[int | None, Path] = {}
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def variables(self, process_id: int, program: Path | None) -> dict[str, str]:
        """Each process gets a file of its own, and the SDK's processes none."""
        selector = " ".join(dict.fromkeys(_selectors(self._pattern, program)))
        file = self._files[process_id] = Path(self._folder.name, f"{process_id}.txt")
        return {
            "DOTNET_JitDisasm": selector if 0 < len(selector) < _MAX_SELECTOR else "*",
            "DOTNET_JitStdOutFile": str(file),
        }

    def read(self, traces: Sequence[Trace]) -> JittedCode:
        """Raise `NoMatchError` if the JIT compiled no such method."""
        selection = MethodFilter(self._pattern)
        every = [each for trace in traces for each in trace.compilations]
        is_unknown = bool(selection.unknown(every))
        chosen = [each for each in every if selection.accepts(each.traced)]
        if not self._framework:
            chosen = [each for each in chosen if not each.module.is_framework] or chosen
        if not chosen:
            if is_unknown:
                raise nothing_matches(self._pattern, traces)
            raise NoMatchError(f"the JIT did not compile '{self._pattern.text}': {_NEVER_COMPILED}")
        listings = {key: listing for trace in traces for key, listing in self._paired(trace)}
        methods: dict[Hashable, list[Compilation]] = defaultdict(list)
        for each in chosen:
            methods[(each.module, each.method_id) if each.has_token else each].append(each)
        missing = sum(each not in listings for each in chosen)
        lacking = (
            f"the code of {plural(missing, 'compilation')} is missing. The JIT writes the end of its output"
            " only when the program exits normally, and garbles methods that two threads compile at once;"
            " let the program exit by itself, or name fewer methods"
        )
        return JittedCode(
            tuple(
                JittedMethod(own[0].traced, own[0].process, tuple(_body(x, listings.get(x)) for x in own))
                for own in methods.values()
            ),
            warnings=(lacking,) * bool(missing),
        )

    def _paired(self, trace: Trace) -> Iterator[tuple[Compilation, JitListing]]:
        """Methods of one name come in the same order in both, as they end. Their sizes confirm it."""
        file = self._files.get(trace.process_id)
        if file is None or not file.exists():
            return
        named: dict[tuple[str, str], list[JitListing]] = defaultdict(list)
        with file.open(encoding="utf-8", errors="replace") as text:
            for listing in read_listings(text):
                named[listing.type, listing.name].append(listing)
        ended = [each for each in trace.compilations if each.elapsed_ticks is not None]
        for each in sorted(ended, key=lambda each: each.start_ticks + (each.elapsed_ticks or 0)):
            waiting = named.get((each.traced.type, re.split(r"[\[(]", each.traced.name)[0]), [])
            fitting = (n for n, listing in enumerate(waiting) if listing.size in (each.native_size, None))
            if (place := next(fitting, None)) is not None and (found := waiting.pop(place)).size is not None:
                yield each, found


def _body(compilation: Compilation, listing: JitListing | None) -> JittedBody:
    tier, lines = (listing.tier, listing.lines) if listing else (None, None)
    return JittedBody(compilation.tier, tier, compilation.start_ms, compilation.native_size, lines)


def _selectors(pattern: Pattern, program: Path | None) -> Iterator[str]:
    """Yield patterns of the JIT's that together select at least what ours can mean."""
    if pattern.position:
        for file in _assemblies_beside(program):
            for method in map(file.identity, file.select(pattern)):
                yield f"{_loose(method.type)}:{_loose(method.name)}"
        return
    for reading in pattern.readings():
        owner, name = _loose(reading.type or ""), _loose(reading.member)
        if (owner, name) == ("*", "*"):
            # A bare name may be an assembly's. Asking for everything would bury and garble the rest.
            is_loaded = (
                program and reading.assembly and Path(program.parent, f"{reading.assembly}.dll").is_file()
            )
            if reading is pattern or is_loaded:
                yield from _whole(reading, program)
            continue
        yield f"{owner}:{name}"
        # A state machine has its method's name in that of its type.
        yield f"{owner}<{name}:*"


def _whole(pattern: Pattern, program: Path | None) -> Iterator[str]:
    """Only newer JITs can select an assembly, so its namespaces stand for it."""
    files = [file for file in _assemblies_beside(program) if pattern.matches_assembly(file.name)]
    if not (files and pattern.assembly):
        yield "*"
        return
    for file in files:
        yield from (
            f"{_loose(re.split(r'[.+]', name)[0])[1:] or '*'}:*"
            for name in file.type_names[1:]
            if name[:1] != "<"
        )


def _assemblies_beside(program: Path | None) -> Iterator[Assembly]:
    """Yield the program's own assemblies, which are those with a PDB."""
    for pdb in sorted(program.parent.glob("*.pdb")) if program else ():
        # What is no assembly only makes the JIT's selection wider.
        with suppress(InputError):
            yield Assembly(DiskFile(pdb.with_suffix(".dll")))


def _loose(name: str) -> str:
    """Return a glob that takes in a name however the JIT spells its generics, nesting and odd letters."""
    stem = re.split(r"(?<=[\w*?])[<`]|\{", name)[0]
    return re.sub(r"[^A-Za-z0-9_]+", "*", f"*{stem}*")
