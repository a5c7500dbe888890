"""The .NET host's own files: `App.runtimeconfig.json` and `App.deps.json`."""

import re
from functools import cached_property
from pathlib import PureWindowsPath
from typing import TypeVar

import msgspec

from ilfate.base.errors import InputError

RUNTIME_CONFIG, DEPENDENCIES = ".runtimeconfig.json", ".deps.json"

# An unclosed string or comment runs to the end, so that the search never starts over.
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]+|\\.)*"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


class Framework(msgspec.Struct, rename="camel"):
    name: str
    version: str = ""
    roll_forward: str | None = None


class RuntimeOptions(msgspec.Struct, rename="camel"):
    framework: Framework | None = None
    frameworks: list[Framework] = []
    tfm: str | None = None
    roll_forward: str = "Minor"
    additional_probing_paths: list[str] = []
    config_properties: dict[str, object] = {}


class RuntimeConfig(msgspec.Struct, rename="camel"):
    runtime_options: RuntimeOptions = msgspec.field(default_factory=RuntimeOptions)


class Asset(msgspec.Struct, rename="camel"):
    rid: str = ""
    asset_type: str = "runtime"


class Assets(msgspec.Struct, rename="camel"):
    runtime: dict[str, Asset] = {}
    runtime_targets: dict[str, Asset] = {}


class Library(msgspec.Struct):
    type: str = ""
    path: str = ""


class Target(msgspec.Struct):
    name: str = ""


class Dependencies(msgspec.Struct, rename="camel", dict=True):
    runtime_target: Target = msgspec.field(default_factory=Target)
    targets: dict[str, dict[str, Assets]] = {}
    libraries: dict[str, Library] = {}

    @cached_property
    def homes(self) -> dict[str, str]:
        """The library of each assembly."""
        listed = self.targets.get(self.runtime_target.name, {}).items()
        return {
            PureWindowsPath(asset).stem: library
            for library, assets in listed
            for asset in assets.runtime
            if library in self.libraries
        }


class BootConfig(msgspec.Struct, rename="camel"):
    """What starts a Blazor WebAssembly app: `blazor.boot.json`, or from .NET 10 a part of `dotnet.js`."""

    main_assembly_name: str | None = None
    entry_assembly: str | None = None
    runtime_config: RuntimeConfig = msgspec.field(default_factory=RuntimeConfig)


HostFile = TypeVar("HostFile", RuntimeConfig, Dependencies, BootConfig)


def read_host_file(text: str, name: str, layout: type[HostFile]) -> HostFile:
    """Return what a file says. The host allows comments in its JSON. `name` is what messages call it."""
    plain = _STRING_OR_COMMENT.sub(lambda found: found[1] or " " * len(found[0]), text)
    try:
        return msgspec.json.decode(plain, type=layout)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(name, f"the .NET host could not use it ({error})", "build it again") from error
