"""Which build an answer is about, and which of its files were read."""

from ilfate.base.text import plural
from ilfate.build import Build
from ilfate.builds.manifest import Role

_NAMED_ASSEMBLIES = 3


def build_title(build: Build) -> str:
    """Return `App (Release, net10.0, linux-x64)`, with as much as is known."""
    manifest = build.manifest
    facts = (
        manifest.configuration,
        manifest.target_framework,
        build.rid,
        manifest.ready_to_run and "ReadyToRun",
    )
    known = ", ".join(fact for fact in facts if fact)
    return f"{build.name} ({known})" if known else build.name


def sources_line(build: Build) -> str:
    names = [build.native.used[role].name for role in Role if role in build.native.used]
    assemblies = [entry.file.name for entry in build.inputs.used_entries if entry.file]
    if len(assemblies) > _NAMED_ASSEMBLIES:
        assemblies[1:] = [plural(len(assemblies) - 1, "more assembly", "more assemblies")]
    return f"using {build.location}: {', '.join(names + assemblies)}"
