"""The compiler's two dependency logs. Each is used only if it belongs."""

from typing import TYPE_CHECKING

import numpy as np

from ilfate.backends.nativeaot.assemblies import unknown_call
from ilfate.backends.nativeaot.files import NativeFiles
from ilfate.backends.nativeaot.inputs import Inputs
from ilfate.base.arrays import Words
from ilfate.base.stages import stage, stored
from ilfate.builds.manifest import Origin, Role
from ilfate.index.mangling import CORELIB_PREFIX

if TYPE_CHECKING:
    from ilfate.formats.dgml import Dgml

_TYPE_PREFIXES = ("_ZTV", "??_7")
# Code generation drops up to a tenth of the types that the scan took to be created.
_MOST_SCANNED_PER_TYPE = 1.4


class Logs:
    """A log is checked against the IL too, and so comes after it."""

    def __init__(self, files: NativeFiles, inputs: Inputs) -> None:
        self._files, self._inputs, self.stages = files, inputs, files.stages.within()

    @property
    def scan(self) -> "Dgml | None":
        return self._files.unchecked_log(Role.SCAN_LOG) if self.has(Role.SCAN_LOG) else None

    @property
    def codegen(self) -> "Dgml | None":
        return self._files.unchecked_log(Role.CODEGEN_LOG) if self.has(Role.CODEGEN_LOG) else None

    def release(self) -> None:
        """Free the columns. Whoever asks for a log again has it mapped or read again."""
        self._files.stages.forget(NativeFiles.unchecked_log)
        self.stages.results.clear()

    @stage
    def has(self, role: Role) -> bool:
        return role in self._files.manifest.files and self._files.admit(role, self._objection(role))

    @stored
    def _objection(self, role: Role) -> str | None:
        if doubt := self._files.doubt(role):
            return doubt
        log = self._files.unchecked_log(role)
        if role is Role.CODEGEN_LOG:
            return self._lacked_method(log, 0) or self._extra_types(log, 1)
        # The scanner misses a runtime helper that code generation adds.
        return (
            self._lacked_method(log, 2)
            or self._extra_types(log, _MOST_SCANNED_PER_TYPE)
            or self._contradiction_with_il(log)
        )

    def _lacked_method(self, log: "Dgml", tolerated: int) -> str | None:
        names = self._files.body_names
        missing = list(names[np.flatnonzero(~log.may_have(self._body_prints()))])
        unexcused = [name for name in missing if not name.startswith(CORELIB_PREFIX)]
        if unexcused or len(missing) > tolerated + tolerated * len(names) // 1000:
            return f"it lacks the compiled method {(unexcused or missing)[0]}"
        return None

    @stage
    def _body_prints(self) -> "Words":
        from ilfate.formats.dgml import label_fingerprints

        return label_fingerprints(self._files.body_names)

    def _extra_types(self, log: "Dgml", most_per_type: float) -> str | None:
        mstat = self._files.mstat
        if mstat is None or self._files.is_sealed or (made := mstat.constructed_types) is None:
            return None
        logged = log.count_constructed(_TYPE_PREFIXES)
        return (
            f"it creates {logged:,} types, and the binary {made:,}" if logged > made * most_per_type else None
        )

    def _contradiction_with_il(self, scan: "Dgml") -> str | None:
        """Return why a scan log is not shown to come from the project's IL as it was compiled."""
        files, inputs, manifest = self._files, self._inputs, self._files.manifest
        is_older = manifest.predates_image.get(manifest.files[Role.SCAN_LOG])
        for entry in () if files.is_sealed else manifest.assemblies:
            if entry.origin is not Origin.PROJECT or (source := inputs.unchecked(entry.name)) is None:
                continue
            if inputs.objection(entry.name) is None:
                if call := unknown_call(scan, source, files.body_names, inputs.assemblies_of_symbol):
                    return call
            elif not is_older:
                return f"it may have been made from the newer {source.assembly.file.name}"
        return None
