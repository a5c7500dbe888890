"""The manifest of a build of assemblies: what it ships, and the originals that those were made from."""

from collections.abc import Iterator
from pathlib import PurePath

from msgspec.structs import replace

from ilfate.base.files import InputFile
from ilfate.builds.manifest import AssemblyEntry, Deployment, Manifest, Origin, Role
from ilfate.builds.references import References
from ilfate.builds.seal import Seal
from ilfate.builds.shipments import Shipment, is_assembly, of_folder, shipment_in
from ilfate.builds.sites import LINK_STAMP, SHIPPED, Site, is_shared_framework, modified
from ilfate.formats.ecma335.decoder import CORELIB
from ilfate.formats.host_config import DEPENDENCIES, Dependencies, read_host_file
from ilfate.formats.rsp import parse_response_file
from ilfate.managed.assembly import Assembly
from ilfate.managed.frameworks import is_framework_name

_LOG = "linker-dependencies.dgml"
_CLOCK_SLACK = 2.0


def deployed_manifest(site: Site, given: Shipment | None = None) -> Manifest:
    """`given` is a file that the user named. Otherwise the site's folders say what ships."""
    warnings: list[str] = []
    shipment, place = (given, site.location) if given else _shipment_of(site, warnings)
    location = given.container.label if given and given.container else place
    layout, site = site.layout, _collected(site, shipment) or site
    sources = _Sources(replace(site, name=shipment.name), shipment, warnings)
    entries, options = sources.entries(), shipment.options
    is_plain = shipment.form == "folder" and shipment.is_precompiled and not shipment.is_trimmed
    files = tuple(shipment.listing())
    switches = {
        name: str(on).lower() for name, on in options.config_properties.items() if isinstance(on, bool)
    }
    listed = shipment.dependencies.homes.keys()
    deployment = Deployment(
        "ready_to_run" if is_plain else shipment.form,
        () if is_plain else files,
        shipment.is_trimmed,
        shipment.is_precompiled,
        {} if is_plain else switches | sources.switches,
        {each.name: each.version for each in (options.framework, *options.frameworks) if each},
        tuple(sorted(shipment.assemblies.keys() - listed - {CORELIB}))
        if listed and shipment.is_trimmed
        else (),
    )
    target = shipment.dependencies.runtime_target.name.partition("/")[2]
    logs = {Role.LINKER_LOG: sources.log, Role.WARNINGS: sources.warnings}
    return Manifest(
        shipment.name,
        location,
        {role: file for role, file in logs.items() if file},
        tuple(sorted(entries, key=lambda entry: entry.name != shipment.name)),
        "browser-wasm" if shipment.form == "blazor" else (layout and layout.rid) or target or None,
        layout.configuration if layout else None,
        (layout and layout.target_framework) or (None if is_plain else options.tfm),
        deployment,
        (*shipment.warnings, *warnings),
        composites=tuple(shipment.files[each.name] for each in files if each.content == "composite"),
    )


def _shipment_of(site: Site, warnings: list[str]) -> tuple[Shipment, str]:
    tree, linked = site.tree, site.inside("obj", "linked")
    collected = [each for each in (*site.folders, *site.collected_folders) if _is_current(site, each)]
    for folder in (*site.folders, *site.published_folders, *collected):
        if found := shipment_in(
            tree, tree.folder(folder, SHIPPED) or folder if folder in collected else folder
        ):
            return found, tree.label(folder)
    folder = [*site.folders, *site.published_folders, *linked, *site.collected_folders][0]
    found = of_folder(tree, folder)
    if tree.file(folder, LINK_STAMP):
        warnings.append("no publish folder, so only the trimmed assemblies count, and not the host")
        found = replace(
            found, name=site.name, files={path: found.files[path] for path in found.assemblies.values()}
        )
    return found, tree.label(folder)


def _is_current(site: Site, folder: PurePath) -> bool:
    """Return whether `ilfate publish` collected a folder, and the trimmer has not run since."""
    seal = site.tree.file(folder, f"{site.name}.ilfate.sha256")
    stamps = site.tree.files(site.inside("obj", "linked"), [LINK_STAMP])
    return seal is not None and all(modified(stamp) <= modified(seal) + _CLOCK_SLACK for stamp in stamps)


def _collected(site: Site, shipment: Shipment) -> Site | None:
    """Return what `ilfate publish` collected with these very files, which no later build has touched."""
    for folder in (*site.folders, *site.collected_folders):
        inner = (
            site.tree.folder(folder, SHIPPED)
            if site.tree.file(folder, f"{shipment.name}.ilfate.sha256")
            else None
        )
        copy = shipment_in(site.tree, inner) if inner else None
        if copy and (folder in site.folders or _is_same(copy, shipment)):
            return Site(site.tree, shipment.name, (folder,), managed=True)
    return None


def _is_same(one: Shipment, other: Shipment) -> bool:
    def marks(each: Shipment) -> dict[str, object]:
        files = {name: each.files[path] for name, path in each.assemblies.items()}
        return {
            name: file.size if is_framework_name(name) else Assembly(file).mvid
            for name, file in files.items()
        }

    return marks(one) == marks(other)


def _mvids(shipment: Shipment) -> dict[str, object]:
    return {name: Assembly(shipment.files[path]).mvid for name, path in shipment.assemblies.items()}


class _Sources:
    """What lies around a shipment: the IL as the C# compiler wrote it, and the trimmer's log."""

    def __init__(self, site: Site, shipment: Shipment, warnings: list[str]) -> None:
        self._site, self._shipment, self._warn = site, shipment, warnings.append
        self._references, self._linked = References(site), site.inside("obj", "linked")
        self.log: InputFile | None = None
        self.warnings: InputFile | None = None
        self.switches: dict[str, str] = {}

    def entries(self) -> list[AssemblyEntry]:
        shipment = self._shipment
        found = {name: self._entry(name, shipment.files[path]) for name, path in shipment.assemblies.items()}
        if shipment.is_trimmed:
            originals = self._recorded() if self._site.seal else self._built()
        else:
            originals = self._unstripped(found) if shipment.is_precompiled else iter(())
        for original in originals:
            known = found.get(original.name, original)
            pdbs = tuple(dict.fromkeys((*original.pdbs, *known.pdbs)))
            found[original.name] = replace(original, pdbs=pdbs, shipped=shipment.assembly(original.name))
        if shipment.form != "blazor":
            return list(found.values())
        # There the framework comes as packages.
        bare = {"origin": Origin.FRAMEWORK, "package": None, "package_version": None}
        return [
            replace(each, **bare) if is_framework_name(each.name) and each.origin is Origin.PACKAGE else each
            for each in found.values()
        ]

    def _entry(self, name: str, file: InputFile, dependencies: Dependencies | None = None) -> AssemblyEntry:
        shipment, site = self._shipment, self._site
        is_main = name == shipment.name or shipment.form == "package" or len(shipment.assemblies) == 1
        if is_framework_name(name) and not is_main and not is_shared_framework(shipment.name):
            entry = AssemblyEntry(name, Origin.FRAMEWORK, file)
        else:
            entry = self._references.unlisted(name, file, is_main=is_main)
            inside = (
                each
                for path, each in shipment.files.items()
                if shipment.container and path.endswith(f"{name}.pdb")
            )
            entry = replace(
                entry, pdbs=(*entry.pdbs, *inside, *site.tree.files(self._linked, [f"{name}.pdb"]))
            )
        if shipment.is_precompiled and shipment.form == "folder" and not shipment.is_trimmed:
            return replace(entry, shipped=file)
        return replace(_declared(entry, dependencies or shipment.dependencies), shipped=file)

    def _recorded(self) -> Iterator[AssemblyEntry]:
        site, seal = self._site, self._site.seal
        file = site.tree.file(site.folders[0], f"{site.name}.illink.rsp")
        if file is None or seal is None:
            return
        response, sealed = parse_response_file(file.text(), file.label, "--trim-mode"), Seal(seal)
        self.log = site.tree.file(site.folders[0], _LOG)
        kept = site.tree.file(site.folders[0], f"{site.name}.ilfate.warnings")
        self.warnings = kept if kept and kept in sealed else None
        self.switches = {name: value.lower() for name, value in response.settings("--feature").items()}
        self.switches["TrimMode"] = response.value("--trim-mode") or ""
        for entry in self._references.listed(response):
            if entry.file and entry.origin is Origin.PROJECT and entry.file not in sealed:
                self._warn(f"ignored {entry.file.label}: its digest is not in {sealed.name}; publish again")
            elif entry.file:
                yield entry

    def _built(self) -> Iterator[AssemblyEntry]:
        """The trimmer's inputs are what the build put into `bin`."""
        site, tree, shipment = self._site, self._site.tree, self._shipment
        if (stamp := next(tree.files(self._linked, [LINK_STAMP]), None)) is None:
            return
        stale = self._not_as_linked()
        if stale:
            remedy = "delete the publish folder, and publish again"
            self._warn(f"the published {stale[0]} is not the one that the trimmer wrote last; {remedy}")
        else:
            self.log = self._current_log(stamp)
        folders = [*site.inside("bin"), *site.inside("obj")]
        listed = next(tree.files(folders[:1], [site.name + DEPENDENCIES]), None)
        dependencies = read_host_file(listed.text(), listed.label, Dependencies) if listed else None
        paths = {name: folder / name for folder in folders for name in tree.listing(folder).files}
        for file in (tree.open(path) for name, path in paths.items() if name.lower().endswith(".dll")):
            name = file.name[:-4]
            if name in stale or not is_assembly(file):
                continue
            entry = self._entry(name, file, dependencies)
            if (
                entry.origin is Origin.PROJECT
                and name in shipment.assemblies
                and self._is_rebuilt(entry, stamp)
            ):
                self._warn(f"ignored {file.label}: it was built after the publish; use 'ilfate publish'")
            else:
                yield entry

    def _not_as_linked(self) -> list[str]:
        linked = _mvids(of_folder(self._site.tree, self._linked[0]))
        return [name for name, mvid in _mvids(self._shipment).items() if linked.get(name, mvid) != mvid]

    def _current_log(self, stamp: InputFile) -> InputFile | None:
        log = self._site.tree.file(self._linked[0], _LOG)
        if log and self._has_times and modified(log) < self._written_last(stamp) - _CLOCK_SLACK:
            self._warn(f"ignored {log.label}: the last publish did not write it; use 'ilfate publish'")
            return None
        if log is None and (plain := self._site.tree.file(self._linked[0], "linker-dependencies.xml")):
            self._warn(f"ignored {plain.label}: that format has no reasons; use 'ilfate publish'")
        return log

    def _written_last(self, stamp: InputFile) -> float:
        names = [f"{name}.dll" for name in self._shipment.assemblies]
        return max(map(modified, self._site.tree.files(self._linked, names)), default=modified(stamp))

    @property
    def _has_times(self) -> bool:
        """MSBuild gives a copy the time of its original. A checkout or a plain copy does not."""
        site = self._site
        times = list(
            map(modified, site.tree.files(site.inside("obj") + site.inside("bin"), [f"{site.name}.dll"]))
        )
        return len(times) == 2 and times[0] == times[1]

    def _is_rebuilt(self, entry: AssemblyEntry, stamp: InputFile) -> bool:
        """Nothing ties a trimmed assembly to its original but their times, and the sources in their PDBs."""
        file, shipped = entry.file, self._shipment.assembly(entry.name)
        assert file is not None and shipped is not None
        before, after = Assembly(file, entry.pdbs), Assembly(shipped, entry.pdbs)
        if before.mvid == after.mvid:
            return False
        if self._has_times and modified(file) > modified(stamp):
            return True
        return before.lines.available and any(
            before.lines.checksum(path) != after.lines.checksum(path) for path in after.lines.documents
        )

    def _unstripped(self, found: dict[str, AssemblyEntry]) -> Iterator[AssemblyEntry]:
        """Yield the originals of those whose IL crossgen2 stripped."""
        for entry in found.values() if self._site.layout or self._site.seal else ():
            if (
                entry.file
                and entry.origin is not Origin.FRAMEWORK
                and (shipped := Assembly(entry.file)).is_il_stripped
            ):
                copies = (Assembly(file) for file in self._references.near(entry.name))
                whole = next(
                    (each for each in copies if each.mvid == shipped.mvid and not each.is_il_stripped), None
                )
                yield from [replace(entry, file=whole.file)] if whole else ()


def _declared(entry: AssemblyEntry, dependencies: Dependencies) -> AssemblyEntry:
    """Return an entry with the origin that `deps.json` gives it."""
    if (library := dependencies.homes.get(entry.name)) is None:
        return entry
    kind, (package, _, version) = dependencies.libraries[library].type, library.lower().partition("/")
    if kind == "project":
        return replace(entry, origin=Origin.PROJECT, in_response=True)
    if kind not in ("package", "runtimepack"):
        return entry
    origin = Origin.PACKAGE if kind == "package" else Origin.FRAMEWORK
    return replace(
        entry, origin=origin, package=package.removeprefix("runtimepack."), package_version=version
    )
