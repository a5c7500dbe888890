"""A whole trace."""

import os
import stat
from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ilfate.base.errors import InputError, os_error
from ilfate.base.output import protect
from ilfate.base.progress import progress
from ilfate.base.text import plural
from ilfate.formats.nettrace.runtime import PROVIDER
from ilfate.jit.compilations import Compilation, Completeness, InliningDecision
from ilfate.jit.decoder import TraceDecoder
from ilfate.jit.methods import TracedModule

CHUNK_BYTES = 1 << 18
UNTIMED = "the trace says when each compilation ended but not when it began, so it has no times or callers"
_BELOW_VERBOSE = "recorded below Verbose level or without the JIT keyword"


def _how_to_record(command: str, keywords: int) -> str:
    return (
        f"record it again with 'ilfate {command} --save FILE -- COMMAND',"
        f" or with the provider {PROVIDER}:{keywords:#x}:5"
    )


class Trace(Struct, frozen=True):
    name: str
    compilations: tuple[Compilation, ...]
    """Every one, recompilations too, in order of start."""
    decisions: tuple[InliningDecision, ...]
    modules: tuple[TracedModule, ...]
    """In order of loading."""
    process_id: int | None
    command_line: str | None
    completeness: Completeness
    from_start: bool
    """Whether it began with the process, so that it has everything that the JIT ever compiled there."""
    has_rundown: bool = False
    """Whether it lists the precompiled code, without which the framework's frames have no names."""
    processes: tuple["Trace", ...] = ()
    """Each one's own trace, if the file holds several, as one from `dotnet-trace collect-linux` may."""

    def __repr__(self) -> str:
        return f"<Trace {self.name!r} of {plural(len(self.compilations), 'compilation')}>"

    @property
    def warnings(self) -> list[str]:
        return [f"{self.name}: {loss}" for loss in self.completeness.warnings + [UNTIMED] * self.is_untimed]

    @property
    def is_untimed(self) -> bool:
        return any(part.compilations[0].is_untimed for part in self.processes or [self] if part.compilations)

    @property
    def lost_events(self) -> int:
        return self.completeness.lost_events

    @property
    def truncated(self) -> bool:
        return self.completeness.truncated


def read_trace(
    path: str | os.PathLike[str], *, inlining: bool = True, references: Iterable[str | os.PathLike[str]] = ()
) -> Trace:
    """Return the JIT's work in a `.nettrace` file. A file that was cut off gives every whole block.

    Without `inlining`, decisions are skipped, which is faster. `references` are folders that hold the
    traced assemblies, if those are no longer where they were; they make signatures exact.
    """
    file, name = Path(path), str(path)
    protect(file)
    folders = [*map(Path, references)]
    for folder in folders:
        if not folder.is_dir():
            raise InputError(folder, "not a folder", "give the folder of the traced assemblies")
    decoder = TraceDecoder(name, stacks=True, inlining=inlining, folders=folders)
    try:
        status = file.stat()
        # Opening a pipe would wait for its writer.
        if not stat.S_ISREG(status.st_mode):
            raise InputError(name, "not a regular file", "give the path of a .nettrace file")
        with file.open("rb") as stream:
            chunks = iter(lambda: stream.read(CHUNK_BYTES), b"")
            trace = decode(chunks, status.st_size, decoder, may_lack_starts=True)
    except OSError as error:
        raise os_error(name, error, "check the path; to run a program, put '--' before it") from error
    if decoder.reader.header is None:
        cause = "cut off before its first event" if status.st_size else "the file is empty"
        raise InputError(name, cause, _how_to_record("jit", 0x18))
    if not trace.compilations and not trace.truncated:
        cause = f"no JIT events: it was {_BELOW_VERBOSE}, or while nothing was being compiled"
        raise InputError(name, cause, _how_to_record("jit", 0x18))
    return trace


def lacks_inlining_events(trace: Trace) -> bool:
    """Return whether the JIT optimised methods, and yet there is no decision at all.

    The runtime's stubs are always optimised, and may well call nothing, so they prove nothing.
    """
    return not trace.decisions and any(
        each.is_optimized and not each.traced.is_dynamic for each in trace.compilations
    )


def require_inlining_events(trace: Trace) -> None:
    if lacks_inlining_events(trace):
        cause = "no inlining events, although methods were optimised"
        raise InputError(trace.name, cause, _how_to_record("inlining", 0x1018))


def decode(
    chunks: Iterable[bytes], size: int, decoder: TraceDecoder, *, may_lack_starts: bool = False
) -> Trace:
    """Return the trace that these `size` bytes hold."""
    name = decoder.reader.blocks.name
    with progress(f"Reading {name}", size) as advance:
        for chunk in chunks:
            decoder.feed(chunk)
            advance(len(chunk))
    if may_lack_starts:
        decoder.make_do_with_loads()
    own = _trace(name, decoder)
    others = [_trace(f"{name}, process {number}", each) for number, each in decoder.others.items()]
    parts = [part for part in (own, *others) if part.compilations or part.modules]
    if len(parts) < 2:
        return replace(parts[0], name=name) if parts else own
    return Trace(
        name,
        in_order(parts),
        tuple(each for part in parts for each in part.decisions),
        tuple(each for part in parts for each in part.modules),
        None,
        None,
        own.completeness,
        all(part.from_start for part in parts),
        all(part.has_rundown for part in parts),
        tuple(parts),
    )


def in_order(traces: Iterable[Trace]) -> tuple[Compilation, ...]:
    """Return the compilations of several processes in order of start."""
    return tuple(
        sorted((each for trace in traces for each in trace.compilations), key=attrgetter("start_ms"))
    )


def _trace(name: str, decoder: TraceDecoder) -> Trace:
    compilations = tuple(decoder.take())
    return Trace(
        name,
        compilations,
        tuple(decoder.decisions),
        tuple(decoder.modules),
        decoder.process.id,
        decoder.command_line,
        decoder.process.completeness,
        decoder.from_start,
        decoder.has_rundown,
    )
