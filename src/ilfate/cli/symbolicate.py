"""Name each frame of a crash log, a core dump or a profile: its method, file and line."""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from queue import Empty, Queue
from threading import Thread
from typing import TYPE_CHECKING

from ilfate.base.errors import NoMatchError, UsageError, os_error
from ilfate.cli.build_options import BUILD_HELP, add_build_options, overrides_of, reporting
from ilfate.cli.console import clear_of_progress, note, warn
from ilfate.cli.output import add_output_options, chosen_format, emit

if TYPE_CHECKING:
    from ilfate.queries.symbolicate.results import Symbolication
    from ilfate.queries.symbolicate.session import Symbolicator

EXAMPLES = """
ilfate symbolicate publish/ crash.log
ilfate symbolicate publish/ core --context         # a Linux core dump, with source lines
perf script | ilfate symbolicate publish/ > named.perf
tail -f app.log | ilfate symbolicate App.zip
ilfate symbolicate releases/ crash.ips --json      # finds the release that crashed
echo 0x55d0c8a6acc5 | ilfate symbolicate App --base 0x55d0c8a00000
"""

_BUILD_HELP = f"{BUILD_HELP}, or a folder of builds; default: here"
_BASE_HELP = "where the image was loaded; makes bare addresses frames"
_CHUNK = 1 << 20
_PAUSE_SECONDS = 0.3
_LOG_SUFFIXES = (".log", ".txt", ".ips", ".crash")


def _address(text: str) -> int:
    try:
        if 0 <= (address := int(text.replace("`", ""), 16)) < 1 << 64:
            return address
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is not a hexadecimal address")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("build", nargs="?", default=".", metavar="BUILD", help=_BUILD_HELP)
    add(
        "log",
        nargs="?",
        default="-",
        metavar="FILE",
        help="a log, core dump or profile; default: standard input",
    )
    add("--context", action="store_true", help="show the source lines around your own frames")
    add("--all-frames", action="store_true", help="keep the frames that the runtime would hide")
    add("--base", type=_address, metavar="ADDRESS", help=_BASE_HELP)
    add("--exact", action="store_true", help="bare addresses are instructions, not return addresses")
    add("--module", metavar="NAME", help="the name that the binary ran under, if it was renamed")
    add("--require-verified", action="store_true", help="exit 1 unless the build is verified")
    add_build_options(parser)
    add_output_options(parser, rows=False)


def run(args: argparse.Namespace) -> int:
    from ilfate.base.output import atomic_output, protect
    from ilfate.queries.symbolicate.ranking import Candidates, best_fit, core_at
    from ilfate.queries.symbolicate.session import Options, Symbolicator

    is_log = args.build.lower().endswith(_LOG_SUFFIXES) and Path(args.build).is_file()
    if args.log == "-" and (is_log or core_at(args.build)):
        raise UsageError(f"the build comes before the log; write 'ilfate symbolicate . {args.build}'")
    builds = Candidates(args.build, overrides_of(args))
    if args.log == "-" and sys.stdin and sys.stdin.isatty():
        note("paste the log, then press Ctrl+D (on Windows, Ctrl+Z and Enter)")
    protect(0 if args.log == "-" else Path(args.log))
    as_text, log_name = chosen_format(args) == "text", "standard input" if args.log == "-" else args.log
    options = Options(
        args.base, args.exact, args.module, log_name, not as_text, args.context, args.all_frames
    )
    core = None if args.log == "-" else core_at(args.log)
    with atomic_output((as_text and args.output) or "-") as stream:

        def write(data: bytes) -> None:
            with clear_of_progress():
                stream.write(data)
                stream.flush()

        if as_text and builds.only and core is None:
            build = builds.only
            result = builds.with_warnings(_stream(Symbolicator(build, options), args.log, write))
        else:
            build, result = best_fit(builds, core or b"".join(_chunks(args.log)), options)
            write(result.output if as_text else b"")
    with reporting(build):
        if not as_text or result.builds:
            _emit(result, args, as_text=as_text)
    for warning in result.warnings:
        if warning not in result.build.warnings:
            warn(warning)
    if result.unknown_line is not None:
        remedy = "to look its addresses up, give each on a line of its own, with --base"
        raise NoMatchError(
            f"{log_name}: names {build.name} beside addresses, in a shape that is not known: "
            f"'{result.unknown_line}'; {remedy}"
        )
    (warn if result.build_verified is False else note)(f"build {result.verdict}: {result.reason}")
    return int(result.build_verified is False or (args.require_verified and not result.build_verified))


def _emit(result: "Symbolication", args: argparse.Namespace, *, as_text: bool) -> None:
    from ilfate.render.symbolicate import ranking_view, symbolication_view

    if as_text:
        emit(ranking_view(result), argparse.Namespace(format="text", output=None), stream=sys.stderr)
    else:
        emit(symbolication_view(result), args)


def _stream(session: "Symbolicator", log: str, write: Callable[[bytes], None]) -> "Symbolication":
    """Nothing is kept, so that a log without an end needs no more memory than a short one."""
    try:
        for chunk in _chunks(log):
            write(session.feed(chunk)[0])
    except KeyboardInterrupt:
        # This is how `tail -f` ends, and a report may still be held back.
        write(session.feed(b"", final=True)[0])
        raise
    write(session.feed(b"", final=True)[0])
    return session.result(b"", [])


def _chunks(log: str) -> Iterator[bytes]:
    """Yield bytes as they arrive, and none at each pause. Windows can wait on a pipe only in a thread."""
    if log == "-" and sys.stdin is None:
        raise UsageError("there is no standard input; give the log as FILE")
    arrived: Queue[bytes | Exception] = Queue(1)

    def read() -> None:
        try:
            # Python cannot exit while a thread holds a buffered stream's lock.
            with open(sys.stdin.fileno() if log == "-" else log, "rb", 0, closefd=log != "-") as stream:
                for chunk in iter(partial(stream.read, _CHUNK), b""):
                    arrived.put(chunk)
            arrived.put(b"")
        except Exception as error:  # noqa: BLE001 - the main thread raises it
            arrived.put(error)

    Thread(target=read, daemon=True).start()
    while True:
        try:
            chunk = arrived.get(timeout=_PAUSE_SECONDS)
        except Empty:
            yield b""
            continue
        if isinstance(chunk, Exception):
            raise os_error(log, chunk, "check the log's path") if isinstance(chunk, OSError) else chunk
        if not chunk:
            return
        yield chunk
