"""What a name means in a build. Every command asks here, so that all take one name for the same thing."""

from ilfate.build import Build
from ilfate.builds.manifest import Origin
from ilfate.index.catalog import Catalog
from ilfate.index.sources import Source
from ilfate.managed.patterns import Pattern

_FRAMEWORK_NAMESPACES = ("System", "Microsoft", "Internal", "Interop")


def resolve(pattern: Pattern, catalog: Catalog) -> Pattern | None:
    """Return the likeliest reading that names something in these assemblies.

    It may be applied to any evidence: a part of a name stays within them, and a line becomes its methods.
    """
    found = pattern.resolve(lambda reading: any(_holds(each, reading) for each, _ in catalog.placed(reading)))
    if found is None:
        return None
    reading = found[0]
    if reading.needs_lines:
        return reading.pinned(map(catalog.identity, catalog.select(reading)))
    return reading.within(set(catalog.assemblies)) if reading.latitude else reading


def _holds(source: Source, reading: Pattern) -> bool:
    if reading.is_whole:
        return any(map(reading.matches_type, filter(None, source.type_names)))
    return bool(source.select(reading))


def in_application(build: Build, pattern: Pattern) -> Pattern | None:
    return resolve(pattern, build.inputs.catalog(*build.inputs.application))


def names_framework(build: Build, pattern: Pattern) -> bool:
    if pattern.assembly is None:
        return (pattern.type or "").partition(".")[0].partition("+")[0] in _FRAMEWORK_NAMESPACES
    framework = (entry.name for entry in build.inputs.entries if entry.origin is Origin.FRAMEWORK)
    return any(map(pattern.matches_assembly, framework))
