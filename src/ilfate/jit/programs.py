"""What the operating system says about a process, and what kind of program it runs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from ilfate.base.errors import InputError

NATIVE_AOT = "a Native AOT program, which has no JIT"
NATIVE_AOT_REMEDY = "see its methods with 'ilfate methods', or trace the output of 'dotnet build'"

_SWITCHES = [
    f"{prefix}_EnableDiagnostics{suffix}" for prefix in ("DOTNET", "COMPlus") for suffix in ("", "_IPC")
]


@contextmanager
def inspecting(process_id: int) -> Iterator[psutil.Process]:
    """Yield the process. Within the block, psutil's failures are `OSError`s."""
    try:
        yield psutil.Process(process_id)
    except psutil.NoSuchProcess as error:
        raise ProcessLookupError("there is no such process") from error
    except psutil.AccessDenied as error:
        raise PermissionError("permission denied") from error


def arguments_of(process_id: int) -> list[str] | None:
    """Return a process's command line, unless the system keeps it from us."""
    with suppress(OSError), inspecting(process_id) as process:
        return process.cmdline() or None
    return None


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
    executable, folder = arguments[0], Path()
    # What the system keeps from us stays as the command line has it.
    with suppress(OSError), inspecting(process_id) as process:
        folder = Path(process.cwd())
        executable = process.exe() or executable
    program = program_in([executable, *arguments[1:]])
    return program and folder / program


def is_sdk(program: Path | None) -> bool:
    """Return whether this is `dotnet` itself, or a tool that comes with it, such as MSBuild."""
    return program is None or any(
        folder.name == "sdk" and any((folder.parent / host).is_file() for host in ("dotnet", "dotnet.exe"))
        for folder in program.parents
    )


def is_native_aot(executable: Path) -> bool:
    from ilfate.base.files import DiskFile
    from ilfate.formats.binaries import open_image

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
