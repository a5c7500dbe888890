"""The entry point: picks the command, and is the one place that turns errors into a line and a status."""

import argparse
import atexit
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

from ilfate.base.errors import IlfateError, NoMatchError, UsageError
from ilfate.base.output import protecting_inputs, writing
from ilfate.base.version import __version__
from ilfate.cli.console import columns_of, note, prepare_streams, say, showing_progress

# Each is a module here with `EXAMPLES`, `configure(parser)` and `run(args) -> int`. One that sets
# `TAKES_COMMAND` gets whatever follows `--` as `args.command_line`.
COMMANDS = {
    "demo": "a short tour of a real bundled build; needs no .NET",
    "methods": "the fate and size of each method",
    "show": "one method: evidence, instantiations, IL and machine code",
    "symbolicate": "a stack trace or crash log, with methods and lines filled in",
    "size": "where the bytes are",
    "why": "what keeps something in the image",
    "diff": "what grew between two builds, and why; or what changed between two traces",
    "publish": "dotnet publish, with every sidecar file switched on",
    "pack": "one file to keep as a baseline, or for later crashes",
    "jit": "each JIT compilation as it starts, and a summary",
    "inlining": "what was inlined, what was refused, and why: in a build, or by the JIT",
    "calls": "live code, call-site morphicity and InlineStats, from the IL",
    "warnings": "trim and AOT warnings, under the lines of yours that lead to them",
    "check": "whether what ran under the JIT can run when published",
    "report": "all of it on one HTML page",
    "explore": "browse all of it in the terminal",
    "ci": "compare a pull request with its base branch, and report there",
    "mcp": "serve these questions to a coding agent",
    "cache": "where the tables of builds are kept between questions; clear them",
    "completion": "the script that completes commands and flags in your shell",
}

EXIT_BAD_INPUT, EXIT_NO_MATCH, EXIT_INTERRUPTED, EXIT_CLOSED_PIPE = 2, 3, 130, 141


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, epilog: str) -> None:
        # To find the width by itself, argparse would import shutil and its compressors for every command.
        formatter = partial(argparse.RawDescriptionHelpFormatter, width=columns_of(sys.stdout) - 2)
        # An abbreviation that works today would break once a later flag shares it.
        super().__init__(prog, None, description, epilog, formatter_class=formatter, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see '{self.prog} --help'")


def command_parser(name: str) -> argparse.ArgumentParser:
    """Return the parser of one command. Only that command's module is imported."""
    module = importlib.import_module(f"ilfate.cli.{name}")
    examples = "".join(f"\n  {line}" for line in module.EXAMPLES.strip().splitlines())
    parser = _Parser(f"ilfate {name}", module.__doc__ or "", f"examples:{examples}")
    module.configure(parser)
    parser.set_defaults(run=module.run, takes_command=getattr(module, "TAKES_COMMAND", False))
    return parser


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Return the parsed command line; `run` on the result is the command."""
    if not argv or argv[0] not in COMMANDS:
        _without_command(argv)
    parser, arguments = command_parser(argv[0]), list(argv[1:])
    command_line = None
    if parser.get_default("takes_command") and "--" in arguments:
        split = arguments.index("--")
        arguments, command_line = arguments[:split], arguments[split + 1 :]
    return parser.parse_intermixed_args(arguments, argparse.Namespace(command_line=command_line))


def _without_command(argv: Sequence[str]) -> NoReturn:
    listing = "".join(f"\n  {name:<13}{summary}" for name, summary in COMMANDS.items())
    parser = _Parser(
        "ilfate",
        f"What the .NET compiler did with each method.\n\ncommands:{listing}",
        "Start with 'ilfate demo'. 'ilfate COMMAND --help' gives options and examples.",
    )
    parser.usage = "ilfate COMMAND [ARGUMENTS]"
    parser.add_argument("--version", action="version", version=f"ilfate {__version__}")
    if argv and not argv[0].startswith("-"):
        from difflib import get_close_matches

        near = "".join(f" (did you mean '{name}'?)" for name in get_close_matches(argv[0], COMMANDS, 1))
        parser.error(f"no command named '{argv[0]}'{near}")
    parser.parse_args(argv[:1])
    parser.print_help(sys.stderr)
    parser.exit(EXIT_BAD_INPUT)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Without `argv`, this process is the command."""
    if argv is None:
        _prepare_process()
    try:
        status = _run(sys.argv[1:] if argv is None else argv)
        with writing("the output"):
            sys.stdout.flush()
    except NoMatchError as error:
        note(f"error: {error}{'; did you mean:' if error.suggestions else ''}")
        for suggestion in error.suggestions:
            say(f"  {suggestion}")
        return EXIT_NO_MATCH
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        _discard_stdout()
        return EXIT_CLOSED_PIPE
    except (IlfateError, OSError, MemoryError) as error:
        note(f"error: {_describe(error)}")
        if argv is None:
            _discard_stdout()
        return EXIT_BAD_INPUT
    return status


def _run(argv: Sequence[str]) -> int:
    try:
        args = parse(argv)
        with protecting_inputs(), showing_progress():
            return int(args.run(args))
    except SystemExit as stop:
        return int(stop.code or 0)


def _describe(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory; raise the memory limit, or ask for less with a pattern"
    if isinstance(error, OSError):
        return (
            f"{error.filename or 'input or output'}: {error.strerror or error}; check the path and free space"
        )
    return str(error)


def _prepare_process() -> None:
    prepare_streams()
    # Nothing here multiplies matrices, and the library's threads cost start-up time and address space.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Analyses make millions of small values and few cycles; collecting often would only rescan them.
    gc.set_threshold(3_000_000, 50, 100)
    # The process is about to end anyway, and taking its objects apart can cost a tenth of the run.
    atexit.register(gc.freeze)
    # Once glibc has freed a block this large, it reuses smaller ones instead of asking the system again.
    bytes(8 << 20)
    # Unwind, so that partial output files are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def _discard_stdout() -> None:
    """Flush what can be flushed, and keep Python from complaining about the rest as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
