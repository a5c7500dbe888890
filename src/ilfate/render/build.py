"""Which build an answer is about, and which of its files were read."""

from collections.abc import Iterator

from ilfate.base.text import plural
from ilfate.build import Build
from ilfate.builds.manifest import Manifest, Role

_NAMED_ASSEMBLIES = 3


def build_title(build: Build) -> str:
    """Return `App (Release, net10.0, linux-x64)`, with as much as is known."""
    manifest = build.manifest
    facts = (
        manifest.configuration,
        manifest.target_framework,
        build.rid,
        *_kinds(manifest),
    )
    known = ", ".join(fact for fact in facts if fact)
    return f"{build.name} ({known})" if known else build.name


def _kinds(manifest: Manifest) -> Iterator[str]:
    if deployment := manifest.deployment:
        yield "trimmed" * deployment.is_trimmed
        yield "composite " * bool(manifest.composites) + "ReadyToRun" if deployment.is_precompiled else ""
        yield {"single_file": "single file", "blazor": "Blazor", "package": "package"}.get(
            deployment.form, ""
        )


def sources_line(build: Build) -> str:
    names = [build.native.used[role].name for role in Role if role in build.native.used]
    assemblies = [entry.file.name for entry in build.inputs.used_entries if entry.file]
    if len(assemblies) > _NAMED_ASSEMBLIES:
        assemblies[1:] = [plural(len(assemblies) - 1, "more assembly", "more assemblies")]
    return f"using {build.location}: {', '.join(names + assemblies)}".removesuffix(": ")
