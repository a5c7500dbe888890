"""Run `dotnet publish` so that it keeps every file that ilfate reads."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from ilfate.base.errors import InputError, UsageError, os_error

_TARGETS = Path(__file__).with_name("ilfate.targets")
_RECORDER = Path(__file__).with_name("recorder.c")
_DEFAULTS = Path(__file__).with_name("aot_by_default.targets")

# MSBuild imports the file that each of these names. It reads them before the project and its
# Directory.Build.props, or between the two, so setting the first takes nothing from a project.
_HOOKS = ("CustomBeforeDirectoryBuildProps", "CustomBeforeMicrosoftCommonProps")


class Publication(Struct, frozen=True):
    """What `dotnet publish` did."""

    status: int
    """Its exit status."""
    folders: tuple[Path, ...]
    """For each project that it compiled, trimmed or bundled, a folder that `open_build` accepts."""


def publish_targets() -> str:
    """Return the MSBuild file by which `publish` works, for a machine that has no Python."""
    source = re.sub(r"[%$@;*?]|\](?=\]>)", _percent, _RECORDER.read_text("utf-8"))
    return _TARGETS.read_text("utf-8").replace("<![CDATA[]]>", f"<![CDATA[{source}]]>")


def publish(
    arguments: Sequence[str | os.PathLike[str]] = (), *, record: bool = True, stdout: int | None = None
) -> Publication:
    """Run `dotnet publish` with the arguments, and keep the logs of the compiler or the trimmer.

    Its output goes where this process's does, or to the descriptor `stdout`. A program that names no way to
    publish is given `PublishAot`.
    """
    given = [os.fspath(argument) for argument in arguments]
    with tempfile.TemporaryDirectory(prefix="ilfate-") as replies:
        properties = {
            _free_hook(given): str(_TARGETS),
            "_IlfateDefaults": str(_DEFAULTS),
            "_IlfateReplies": replies,
        }
        if not record:
            properties["IlfateRecord"] = "false"
        switches = [f"-p:{name}={msbuild_escaped(value)}" for name, value in properties.items()]
        status = _run([find_dotnet(), "publish", *switches, *given], stdout)
        folders = {Path(reply.read_text(encoding="utf-8").strip()) for reply in Path(replies).iterdir()}
    return Publication(status, tuple(sorted(folders)))


def _free_hook(arguments: Sequence[str]) -> str:
    taken = " ".join([*arguments, *os.environ]).lower()
    for hook in _HOOKS:
        if hook.lower() not in taken:
            return hook
    raise UsageError(f"{' and '.join(_HOOKS)} are both in use; import the file of --print-targets instead")


def msbuild_escaped(value: str) -> str:
    """Return a property's value with the characters that mean something to MSBuild written as `%XX`."""
    return re.sub(r"[%$@';,*?\"]", _percent, value)


def _percent(character: re.Match[str]) -> str:
    return f"%{ord(character[0]):02X}"


def find_dotnet() -> str:
    found = shutil.which("dotnet") or shutil.which("dotnet", path=os.environ.get("DOTNET_ROOT", ""))
    if found is None:
        raise InputError("dotnet", "not found on PATH or in DOTNET_ROOT", "install the .NET SDK, 8 or later")
    return found


def _run(command: list[str], stdout: int | None) -> int:
    try:
        process = subprocess.Popen(command, stdout=stdout)
    except OSError as error:
        raise os_error(command[0], error, "check the .NET SDK's installation") from error
    try:
        status = process.wait()
    finally:
        # When we are interrupted, MSBuild is asked to stop too, and gets the time to end its compiler.
        process.terminate()
        process.wait()
    return status if status >= 0 else 128 - status
