"""Running the published program as the JIT build ran, and comparing the two."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import pairwise, zip_longest
from pathlib import Path, PurePath
from stat import S_ISFIFO, S_ISREG
from typing import IO

from ilfate.base.errors import InputError, UsageError, os_error
from ilfate.base.files import StrPath
from ilfate.base.progress import progress
from ilfate.build import Build
from ilfate.builds.manifest import Role
from ilfate.jit.launch import Streams
from ilfate.jit.monitor import JitMonitor
from ilfate.queries.check.results import PublishedRun
from ilfate.queries.symbolicate.ranking import symbolicate

_CHANGING = re.compile(
    r"[0-9a-fA-F]{8}(?:-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}|[0-9]+[-/.][0-9]+[-/.][0-9]+|[0-9]+:[0-9:.]+"
    r"|[0-9][0-9.,]* ?(?:ms|[µun]s|s|sec\w*|ticks)\b|(?:[A-Za-z]:)?(?:[\\/][\w.@+-]+){2,}[\\/]?"
)
_LEAST_PATIENCE, _TIMES_AS_LONG, _SHOWN, _KEPT_ERRORS = 60, 10, 200, 1 << 16


def program_arguments(build: Build, command: Sequence[str]) -> list[str]:
    """Return what a command that runs the JIT build passes to the program itself."""
    stems = [re.sub(r"(?i)\.(dll|exe)$", "", PurePath(each).name) for each in command]
    if stems[0] == "dotnet" and command[1:2] == ["run"]:
        if "--" in command:
            return list(command[command.index("--") + 1 :])
        if all(
            each.startswith("-") or (before.startswith("-") and "no-" not in before)
            for before, each in pairwise(command[1:])
        ):
            return []
    elif build.name in stems[: len(stems) if stems[0] == "dotnet" and "test" not in command[1:2] else 1]:
        return list(command[stems.index(build.name) + 1 :])
    raise UsageError(
        f"--run-published needs the program's own arguments;"
        f" give 'dotnet {build.name}.dll ARGUMENTS' or 'dotnet run -- ARGUMENTS'"
    )


class Rehearsal(ExitStack):
    """Keeps what the JIT build read and wrote, so that the published program can be given the same."""

    def __init__(self, build: Build, command: Sequence[StrPath]) -> None:
        super().__init__()
        self._program = _program_of(build)
        self._arguments = program_arguments(build, [os.fspath(each) for each in command])
        self._output, self._input = self._scratch(), self._scratch()
        self._start, self._rewind_to = time.monotonic(), None
        mode = os.fstat(0).st_mode
        self._is_piped, reading = S_ISFIFO(mode), None
        if self._is_piped:
            reading, writing = os.pipe()
            self.callback(os.close, reading)
            threading.Thread(target=self._pass_on, args=(writing,), daemon=True).start()
        elif S_ISREG(mode):
            self._rewind_to = os.lseek(0, 0, os.SEEK_CUR)
        self.streams: Streams = reading, self._output.fileno()

    def _scratch(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile())

    def _pass_on(self, pipe: int) -> None:
        # The program may end without reading all, and so may the check.
        with suppress(OSError, ValueError), open(pipe, "wb", buffering=0) as onward:
            while chunk := os.read(0, 1 << 16):
                os.write(self._input.fileno(), chunk)
                onward.write(chunk)

    def compare(
        self,
        build: Build,
        monitor: JitMonitor,
        environment: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
    ) -> PublishedRun:
        expected, jit_status = _text(self._output), monitor.exit_status or 0
        sys.stderr.write(expected)
        status, output, errors = self._run({**os.environ, **(environment or {})}, cwd)
        difference = (
            _difference(expected, output)
            if status == jit_status
            else f"it ended with status {status}, and the JIT build with {jit_status}"
        )
        agrees: bool | None = difference is None
        if status is None:
            agrees, difference = None, "it did not end, and was stopped"
        elif monitor.untraced or monitor.completeness.truncated:
            agrees, difference = None, "the JIT build did not end by itself"
        elif difference and status == jit_status and _CHANGING.sub("", expected) == _CHANGING.sub("", output):
            agrees, difference = None, f"{difference}, which may only be a time, an id or a path"
        shown = None if agrees or not errors else errors[-_KEPT_ERRORS:]
        if shown and not build.manifest.deployment:
            shown = symbolicate(build, shown).output.decode(errors="replace")
        return PublishedRun(str(self._program), status, jit_status, agrees, difference, shown)

    def _run(self, environment: Mapping[str, str], cwd: StrPath | None) -> tuple[int | None, str, str]:
        patience = max(_LEAST_PATIENCE, _TIMES_AS_LONG * (time.monotonic() - self._start))
        if self._rewind_to is not None:
            os.lseek(0, self._rewind_to, os.SEEK_SET)
        self._input.seek(0)
        output, errors = self._scratch(), self._scratch()
        status, given = None, self._input if self._is_piped else None
        try:
            with suppress(subprocess.TimeoutExpired), progress(f"Running {self._program.name}"):
                command = [str(self._program), *self._arguments]
                status = subprocess.call(
                    command,
                    stdin=given,
                    stdout=output,
                    stderr=errors,
                    env=environment,
                    cwd=cwd,
                    timeout=patience,
                )
        except OSError as error:
            raise os_error(
                self._program, error, "publish for this machine, or leave --run-published out"
            ) from error
        return 128 - status if status and status < 0 else status, _text(output), _text(errors)


def _program_of(build: Build) -> Path:
    image, place = build.manifest.files.get(Role.IMAGE), Path(build.location)
    hosts = [
        place / folder / f"{build.name}{suffix}" for folder in (".", "shipped") for suffix in ("", ".exe")
    ]
    options = (
        [place, *hosts] if build.manifest.deployment else [image.on_disk] if image and image.on_disk else []
    )
    found = next((each for each in options if each.suffix != ".zip" and each.is_file()), None)
    if found is None or not shutil.which(found.absolute()):
        raise InputError(
            build.location, "it has no program that can be run", "give the project's or the publish folder"
        )
    return found.absolute()


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="backslashreplace")


def _difference(expected: str, output: str) -> str | None:
    for number, lines in enumerate(zip_longest(expected.split("\n"), output.split("\n")), 1):
        if lines[0] != lines[1]:
            pairs = enumerate(zip_longest(*(each or "" for each in lines)))
            start = max(next((n for n, (one, other) in pairs if one != other), 0) - _SHOWN // 2, 0)
            jit, published = (
                f"'{each[start : start + _SHOWN]}'" if each is not None else "nothing" for each in lines
            )
            return f"on line {number} it printed {published}, and the JIT build {jit}"
    return None
