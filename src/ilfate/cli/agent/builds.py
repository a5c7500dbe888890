"""The builds that stay open between calls."""

import gc
from pathlib import Path

from ilfate.build import Build
from ilfate.builds.discovery import Overrides, find_build

_MOST_OPEN = 4


class OpenBuilds:
    def __init__(self) -> None:
        self._open: dict[object, tuple[str, Build]] = {}
        """The one that was used last comes last."""

    def get(self, path: str, rid: str | None, configuration: str | None, *, strict: bool = False) -> Build:
        """Return the build as it is now. It is looked for each time, since a publish may add files too."""
        manifest = find_build(path, Overrides(rid=rid, configuration=configuration))
        place, state = (Path(path).absolute(), rid, configuration, strict), repr(manifest.key)
        if place in self._open and self._open[place][0] != state:
            self._close(place)
        build = self._open.pop(place)[1] if place in self._open else Build(manifest, strict=strict)
        self._open[place] = state, build
        if len(self._open) > _MOST_OPEN:
            self._close(next(iter(self._open)))
        return build

    def _close(self, place: object) -> None:
        self._open.pop(place)[1].close()
        # The command's collector is set for a short life, and would hardly ever run.
        gc.collect()
