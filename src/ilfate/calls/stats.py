"""The counters of BLOAT's `InlineStats`."""

import sys
import time
from typing import TextIO

from ilfate.base.text import printable


class InlineStats:
    """How dynamic a program is. `morphicity` maps a number of targets to the sites that have that many."""

    def __init__(self) -> None:
        self.config_name = "Inlining stats"
        self.live_classes = 0
        self.live_methods = 0
        self.morphicity: dict[int, int] = {}
        self.no_preexist = 0
        self.inlined = 0

    def __repr__(self) -> str:
        return f"InlineStats({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def set_config_name(self, name: str) -> None:
        self.config_name = name

    def note_morphicity(self, n: int) -> None:
        """Count one call site that can reach `n` methods."""
        is_new = n not in self.morphicity
        self.morphicity[n] = self.morphicity.get(n, 0) + 1
        if is_new:
            self.morphicity = dict(sorted(self.morphicity.items()))

    def note_no_preexist(self) -> None:
        """Count one call site whose receiver does not preexist."""
        self.no_preexist += 1

    def note_inlined(self) -> None:
        """Count one expansion of a call."""
        self.inlined += 1

    def note_live_methods(self, n: int) -> None:
        """Set the number of live methods."""
        self.live_methods = n

    def note_live_classes(self, n: int) -> None:
        """Set the number of live classes."""
        self.live_classes = n

    def print_summary(self, file: TextIO | None = None) -> None:
        """Write the classic layout to `file`, or else to standard output."""
        lines = [
            f"Statistics for {printable(self.config_name)} ({time.strftime('%a %b %d %H:%M:%S %Z %Y')})",
            f"  Number of live classes: {self.live_classes}",
            f"  Number of live methods: {self.live_methods}",
            "  Call site morphism:",
            *(f"    {targets}\t{sites}" for targets, sites in self.morphicity.items()),
            f"  Total number of call sites: {sum(self.morphicity.values())}",
            f"  Number of non-preexistent call sites: {self.no_preexist}",
            f"  Number of inlined methods: {self.inlined}",
        ]
        print("\n".join(lines), file=sys.stdout if file is None else file)
