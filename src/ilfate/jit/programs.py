"""What the operating system says about a process, and what kind of program it runs."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from ilfate.base.errors import InputError

NATIVE_AOT = "a Native AOT program, which has no JIT"
NATIVE_AOT_REMEDY = "see its methods with 'ilfate methods', or trace the output of 'dotnet build'"

_SWITCHES = [
    f"{prefix}_EnableDiagnostics{suffix}" for prefix in ("DOTNET", "COMPlus") for suffix in ("", "_IPC")
]


def arguments_of(process_id: int) -> list[str] | None:
    """Return a process's command line, where the system tells it."""
    if sys.platform == "win32":
        return None
    if sys.platform == "linux":
        return os.fsdecode(Path(f"/proc/{process_id}/cmdline").read_bytes()).split("\0")[:-1] or None
    executable, line = (_ps(process_id, field) for field in ("comm", "command"))
    # Here the arguments come joined by spaces.
    return [executable, *line.removeprefix(executable).split()] if executable else None


def _ps(process_id: int, field: str) -> str:
    command = ["ps", "-ww", "-o", f"{field}=", "-p", str(process_id)]
    return os.fsdecode(subprocess.run(command, capture_output=True, check=False).stdout).strip()


def program_in(arguments: Sequence[str]) -> Path | None:
    """Return the assembly or executable that a command line runs. `dotnet build` and its like have none."""
    executable, *rest = arguments
    if Path(executable).name.lower() not in ("dotnet", "dotnet.exe"):
        return Path(executable)
    # Each of the host's own options takes a value.
    while rest and (rest[0] == "exec" or rest[0].startswith("-")):
        rest = rest[1 if rest[0] == "exec" else 2 :]
    return Path(rest[0]) if rest and rest[0].lower().endswith((".dll", ".exe")) else None


def running_program(process_id: int, arguments: Sequence[str]) -> Path | None:
    """Return `program_in` for a running process, as a path that does not depend on its folder."""
    program = program_in(arguments)
    if program is None or sys.platform != "linux":
        return program
    if program == Path(arguments[0]):
        return Path(f"/proc/{process_id}/exe").readlink()
    return Path(f"/proc/{process_id}/cwd").readlink() / program


def is_sdk(program: Path | None) -> bool:
    """Return whether this is `dotnet` itself, or a tool that comes with it, such as MSBuild."""
    return program is None or any(
        folder.name == "sdk" and any((folder.parent / host).is_file() for host in ("dotnet", "dotnet.exe"))
        for folder in program.parents
    )


def is_native_aot(executable: Path) -> bool:
    from ilfate.base.files import DiskFile
    from ilfate.formats.native.open import open_image

    try:
        open_image(DiskFile(executable).buffer)
    except InputError:
        return False
    return True


def switched_off_by(environment: Mapping[str, str]) -> str | None:
    """Return the variable that turns diagnostics off, if one does."""
    for name, value in environment.items():
        if name.upper() in map(str.upper, _SWITCHES) and value.strip() == "0":
            return name
    return None
