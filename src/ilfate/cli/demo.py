"""Take a short tour of a real Native AOT build that comes with ilfate. It needs no .NET."""

import argparse
import sys
from pathlib import Path

from ilfate.base.errors import InputError
from ilfate.base.output import atomic_output
from ilfate.cli.console import note, screen_of
from ilfate.cli.output import joined, write

EXAMPLES = """
ilfate demo
ilfate demo --copy      # put its files in this folder, to try other commands on them
"""

_BUILD, _BEFORE, _CRASH = "till.zip", "till-before.zip", "crash.txt"
_OPENING = (
    "Till is a small C# program, published with Native AOT by .NET 10 for Linux x64. "
    "Every answer below is read from that build as you watch."
)
_TOUR = [
    ("What became of each method?", ["methods", _BUILD, "--sort", "fate", "-n", "0"]),
    ("Where did that inlined method go?", ["show", _BUILD, "Till.Money::Times"]),
    ("What else was inlined there, and what was refused?", ["inlining", _BUILD, "Till.Receipt::Print"]),
    ("Where are the bytes?", ["size", _BUILD, "-n", "5"]),
    (
        "Why is a sorting algorithm in there?",
        ["why", _BUILD, "System.Collections.Generic.ArraySortHelper::IntroSort"],
    ),
    ("Which line made it grow since the last version?", ["diff", _BEFORE, _BUILD, "-n", "3"]),
    ("Which lines does this crash mean?", ["symbolicate", _BUILD, _CRASH]),
]
_CLOSING = "Now yours: in a project's folder, run 'ilfate publish -- -r RID' and then 'ilfate methods'."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--path", action="store_true", help="only print the path of the bundled build")
    parser.add_argument("--copy", action="store_true", help="only copy its files into the current folder")


def run(args: argparse.Namespace) -> int:
    import shlex
    from contextlib import chdir

    import ilfate.demo
    from ilfate.cli.main import parse
    from ilfate.render.document import Block, Heading, Paragraph
    from ilfate.render.terminal import text_lines

    def tell(*blocks: Block, after: str = "") -> None:
        write([*joined(text_lines(blocks, screen_of(sys.stdout))), after], None)

    folder = Path(ilfate.demo.__file__).parent
    if args.path:
        write([f"{folder / _BUILD}\n"], None)
        return 0
    if args.copy:
        _copy(folder)
        return 0
    tell(Paragraph(_OPENING), after="\n")
    with chdir(folder):
        for question, command in _TOUR:
            tell(Heading(question), Paragraph(f"$ ilfate {shlex.join(command)}", "cyan"))
            step = parse(command)
            if status := step.run(step):
                return int(status)
            write(["\n"], None)
    tell(Paragraph(_CLOSING))
    return 0


def _copy(folder: Path) -> None:
    files = {name: (folder / name).read_bytes() for name in (_BUILD, _BEFORE, _CRASH)}
    for name, data in files.items():
        if Path(name).exists() and Path(name).read_bytes() != data:
            raise InputError(name, "another file has this name", "run this in an empty folder")
    for name, data in files.items():
        with atomic_output(name) as file:
            file.write(data)
    note(f"wrote {', '.join(files)}")
