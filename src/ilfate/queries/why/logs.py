"""Which reasons a build has."""

from ilfate.base.errors import InputError
from ilfate.base.stages import stage
from ilfate.build import Build
from ilfate.builds.manifest import Role
from ilfate.queries.why.reasons import Reasons


def log_role(build: Build) -> Role:
    """Return the file that would hold them."""
    return Role.LINKER_LOG if build.trimmed else Role.SCAN_LOG


def has_graph(build: Build) -> bool:
    if build.trimmed:
        return build.linker_graph is not None
    return Role.SCAN_LOG in build.manifest.files or Role.CODEGEN_LOG in build.manifest.files


def require_reasons(build: Build) -> None:
    if build.manifest.deployment and not build.trimmed:
        kind = "ReadyToRun" if build.manifest.deployment.is_precompiled else "an untrimmed build"
        raise InputError(build.location, f"{kind} records no reasons", "give a Native AOT or a trimmed build")


def reasons_of(build: Build) -> Reasons:
    require_reasons(build)
    if not build.trimmed:
        from ilfate.queries.why.compiler import CompilerReasons

        return CompilerReasons(build)
    return _linker_reasons(build)


@stage
def _linker_reasons(build: Build) -> Reasons:
    from ilfate.queries.why.linker import LinkerReasons

    if build.linker_graph is None:
        raise build.lacks(Role.LINKER_LOG, "holds its reasons")
    return LinkerReasons(build, build.linker_graph)
