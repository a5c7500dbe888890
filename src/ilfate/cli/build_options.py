"""The options by which every command finds a BUILD, and the lines that say what was used."""

import argparse
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ilfate.base.errors import InputError, NoMatchError
from ilfate.cli.console import note, warn

if TYPE_CHECKING:
    from ilfate.build import Build
    from ilfate.builds.discovery import Overrides

BUILD_HELP = "a project folder or file, a publish folder, a binary, an .mstat, a .nupkg or a zip"


def add_build_options(parser: argparse.ArgumentParser, *, files: bool = True) -> None:
    """Add `--rid` and `-c`; with `files`, also the options that override the search."""
    group = parser.add_argument_group("finding the build")
    group.add_argument("-r", "--rid", help="of several builds, the one for this runtime identifier")
    group.add_argument(
        "-c", "--configuration", metavar="NAME", help="of several builds, this configuration's"
    )
    parser.set_defaults(symbols=None, mstat=None, graph=[], reference=[])
    if files:
        group.add_argument("--symbols", metavar="FILE", help="the .dbg, .pdb or .dSYM")
        group.add_argument("--mstat", metavar="FILE", help="the compiler's size statistics")
        group.add_argument(
            "--graph", metavar="FILE", action="append", help="a scan or codegen log; repeatable"
        )
        group.add_argument(
            "--reference", metavar="PATH", action="append", help="an assembly or a folder of them; repeatable"
        )


def overrides_of(args: argparse.Namespace) -> "Overrides":
    from ilfate.builds.discovery import Overrides

    return Overrides(args.symbols, args.mstat, args.graph, args.reference, args.rid, args.configuration)


def build_from(path: str | None, args: argparse.Namespace, *, strict: bool = True) -> "Build":
    """Open a BUILD argument as the options ask, with `--all` and `--overloads` if the command has them."""
    from ilfate.build import Build
    from ilfate.builds.discovery import find_build

    manifest = find_build(path or ".", overrides_of(args))
    framework, overloads = getattr(args, "all", False), getattr(args, "overloads", "prove")
    return Build(
        manifest, framework=framework, overloads="pool" if overloads == "pool" else "prove", strict=strict
    )


@contextmanager
def reporting(*builds: "Build") -> Iterator[None]:
    """Do the analysis in this block; then stderr says what each build's answer rests on.

    Bad input gets its one line and nothing else.
    """
    try:
        yield
    except NoMatchError:
        _report(builds)
        raise
    _report(builds)


def _report(builds: tuple["Build", ...]) -> None:
    from ilfate.render.build import sources_line

    for build in builds:
        note(sources_line(build))
        for warning in build.warnings:
            warn(warning)


def build_or_name(command: str, build: str | None, patterns: list[str]) -> tuple[str | None, list[str]]:
    """A plain word is never taken for a name, since it may be a folder that a gate has misspelt."""
    build, patterns = split_build(build, patterns)
    if build and not os.path.lexists(build) and re.fullmatch(r"[A-Z]\w*(\.[A-Z]\w*)*", build):
        remedy = f"check the path or, if that is a name in the build here, write 'ilfate {command} . {build}'"
        raise InputError(build, "no such file or directory", remedy)
    return build, patterns


def split_build(build: str | None, patterns: list[str]) -> tuple[str | None, list[str]]:
    """Return BUILD and the patterns. A first argument that is no file, and can only be a pattern, is one."""
    if (
        build
        and not os.path.lexists(build)
        and re.search(r"::|!|\*|\(.*\)$", build)
        and not re.search(r"[\\/]", build)
    ):
        return None, [build, *patterns]
    return build, patterns
