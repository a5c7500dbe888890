"""What differs between two builds other than the user's code: packages, the SDK, the compiler's switches."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal, TypeAlias, cast

from msgspec import Struct

from ilfate.build import Build
from ilfate.builds.manifest import Origin
from ilfate.builds.properties import OPTIONS, property_of
from ilfate.builds.references import path_parts
from ilfate.formats.rsp import ResponseFile
from ilfate.queries.size.levels import package_name
from ilfate.queries.versions import sdk_version

Kind: TypeAlias = Literal["target", "sdk", "framework", "package", "assembly", "switch"]

SETTINGS = ("--feature", "--runtimeknob")
# These name inputs and outputs, or steer diagnostics, so they change no byte by themselves.
_NO_SWITCHES = frozenset(
    "--reference --out --mstat --dgmllog --scandgmllog --fulllog --scanfulllog --map --metadatalog "  # noqa: SIM905
    "--exportsfile --sourcelink --nowarn --warnaserr --warnaserror --nowarnaserr --singlewarn --verbose "
    "--singlewarnassembly --nosinglewarnassembly --targetos --targetarch --parallelism".split()
)


class SettingChange(Struct, frozen=True):
    """A value of None means that the build does not have this package or switch."""

    kind: Kind
    name: str
    old: str | None
    new: str | None


def changed_settings(
    old: Build, new: Build, versions: Sequence[Mapping[str, str]]
) -> Iterator[SettingChange]:
    """Yield the differences, among the facts that both builds tell. `versions` are their assemblies'."""
    yield from _known_difference("target", "runtime identifier", old.rid, new.rid)
    yield from _known_difference("sdk", "SDK", sdk_version(old), sdk_version(new))
    responses = old.native.response, new.native.response
    deployed = [build.manifest.deployment for build in (old, new) if build.manifest.deployment]
    if len(deployed) == 2 and all(each.files for each in deployed):
        yield from _known_difference(
            "switch", "PublishTrimmed", *(str(each.is_trimmed).lower() for each in deployed)
        )
        before, after = (
            {name: value for name, value in each.switches.items() if name != "TrimMode"} for each in deployed
        )
        yield from _known_difference(
            "switch", "TrimMode", *(each.switches.get("TrimMode") for each in deployed)
        )
        yield from _differences("switch", _as_properties(before), _as_properties(after))
        for kind, origin in (("framework", Origin.FRAMEWORK), ("package", Origin.PACKAGE)):
            if _knows_packages(old) and _knows_packages(new):
                yield from _differences(cast("Kind", kind), _packages(old, origin), _packages(new, origin))
    elif responses[0] is not None and responses[1] is not None:
        yield from _differences(
            "framework", _packages(old, Origin.FRAMEWORK), _packages(new, Origin.FRAMEWORK)
        )
        yield from _differences("package", _packages(old, Origin.PACKAGE), _packages(new, Origin.PACKAGE))
        options = (*responses[0].options.items(), *responses[1].options.items())
        listed = {option for option, values in options if len(set(values)) > 1}
        yield from _differences("switch", _switches(responses[0], listed), _switches(responses[1], listed))
    else:
        # The versions that the assemblies bear are then the only sign of an update.
        yield from _known_difference(
            "framework", ".NET", old.native.dotnet_version, new.native.dotnet_version
        )
        for name in sorted(versions[1].keys() - {new.name}):
            if new.inputs.entry(name).origin is not Origin.FRAMEWORK:
                yield from _known_difference("assembly", name, versions[0].get(name), versions[1][name])


def _known_difference(kind: Kind, name: str, old: object, new: object) -> Iterator[SettingChange]:
    if old and new and old != new:
        yield SettingChange(kind, name, str(old), str(new))


def _differences(kind: Kind, old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[SettingChange]:
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            yield SettingChange(kind, name, old.get(name), new.get(name))


def _knows_packages(build: Build) -> bool:
    return any(entry.in_response for entry in build.manifest.assemblies)


def _packages(build: Build, origin: Origin) -> dict[str, str]:
    entries = (
        entry
        for entry in build.manifest.assemblies
        if entry.origin is origin and (entry.shipped or not build.trimmed)
    )
    return {package_name(entry) or "": entry.package_version for entry in entries if entry.package_version}


def without_folders(value: str) -> str:
    """Of a path, only the file's name is the same on every machine."""
    return "".join(path_parts(value)[-1:])


def _switches(response: ResponseFile, listed: Collection[str]) -> dict[str, str]:
    """Each value of a `listed` option counts as a switch of its own."""
    found: dict[str, str] = {}
    for option in SETTINGS:
        # Each feature switch is passed a second time, as a knob.
        settings = response.settings(option).items()
        found |= {name: without_folders(value) for name, value in settings if name != "RUNTIME_IDENTIFIER"}
    for option in response.options.keys() - _NO_SWITCHES - set(SETTINGS):
        values = set(map(without_folders, response.values(option)))
        if option in listed:
            found |= {f"{option}:{value}": "on" for value in values}
        else:
            found[option] = min(values) or "on"
    return _as_properties(found, is_native=True)


def _as_properties(switches: dict[str, str], *, is_native: bool = False) -> dict[str, str]:
    """Return switches as the project sets them, as far as they have MSBuild names."""
    found = {property_of(name) or name: value for name, value in switches.items() if name not in OPTIONS}
    for option, (name, given, absent) in OPTIONS.items() if is_native else ():
        if option in switches:
            found[name] = given or switches[option]
        elif absent:
            found.setdefault(name, absent)
    return found
