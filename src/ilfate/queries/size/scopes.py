"""The assemblies and namespaces that could have bytes in a build, to tell one kept out from one misspelt."""

from collections.abc import Iterable
from importlib.resources import files
from typing import NamedTuple

from ilfate.build import Build
from ilfate.builds.manifest import AssemblyEntry, Origin
from ilfate.formats.ecma335.decoder import CORELIB
from ilfate.formats.signatures import namespace_of
from ilfate.managed.assembly import Assembly
from ilfate.managed.frameworks import is_framework_name


class Scopes(NamedTuple):
    assemblies: list[str]
    namespaces: list[str]


def possible_scopes(build: Build) -> Scopes:
    recorded = build.manifest.recorded
    if recorded and recorded.scopes:
        return Scopes(*recorded.scopes)
    scopes = defined_scopes(build.manifest.assemblies)
    if build.inputs.entry(CORELIB).file is None:
        listed = files("ilfate.queries.size").joinpath("framework.txt").read_text("utf-8")
        _, assemblies, namespaces = (part.split() for part in listed.split("\n\n"))
        return Scopes(sorted({*scopes.assemblies, *assemblies}), sorted({*scopes.namespaces, *namespaces}))
    return scopes


def defined_scopes(entries: Iterable[AssemblyEntry]) -> Scopes:
    """A facade such as System.Xml.dll only forwards types, so a limit on it could never be breached."""
    assemblies, namespaces = set[str](), set[str]()
    for entry in entries:
        types = [] if entry.file is None else Assembly(entry.file).type_names
        defined = {name for name in types if name and name != "<Module>"}
        namespaces.update(map(namespace_of, defined))
        may_be_facade = entry.origin is Origin.FRAMEWORK or (
            not entry.package and is_framework_name(entry.name)
        )
        if defined or (entry.file is None and not may_be_facade):
            assemblies.add(entry.name)
    return Scopes(sorted(assemblies), sorted(namespaces - {""}))
