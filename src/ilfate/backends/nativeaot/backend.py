"""What a Native AOT build adds to the join. Its logs are read only where no stored table answers."""

from typing import TYPE_CHECKING

from ilfate.backends.nativeaot.files import NativeFiles
from ilfate.backends.nativeaot.inputs import Inputs
from ilfate.backends.nativeaot.logs import Logs
from ilfate.base.arrays import Bools
from ilfate.index.correlations import Backend, Inliners
from ilfate.index.fates import Observations
from ilfate.index.ownership import Ownership

if TYPE_CHECKING:
    from ilfate.backends.nativeaot.record import CodegenRecord


class NativeAot(Backend):
    def __init__(
        self, files: NativeFiles, inputs: Inputs, logs: Logs, record: "CodegenRecord | None"
    ) -> None:
        self._files, self._inputs, self._logs, self._record = files, inputs, logs, record

    def observe(self, owned: Ownership, asked: Bools) -> Observations:
        from ilfate.backends.nativeaot.observations import observe

        return observe(self._files, self._inputs, self._logs, self._record, owned, asked)

    def inliners(self, owned: Ownership) -> Inliners | None:
        return None if self._record is None else self._record.inliners(owned)

    def reflectable(self, owned: Ownership) -> dict[int, bool | None] | None:
        if (maps := self._files.maps) is None:
            return None
        found: dict[int, bool | None] = {}
        for declared in maps.reflectable(owned.catalog.assemblies):
            candidates = owned.catalog.candidates(declared)
            for method in candidates:
                is_certain = len(candidates) == 1 and method not in owned.instantiations
                found[method] = True if is_certain else found.get(method)
        return found
