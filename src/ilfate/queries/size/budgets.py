"""Limits on a build's size and growth, as `[total|download|asm=NAME|ns=NAME:]max=25mb,growth=1%`."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from fractions import Fraction
from itertools import islice
from math import floor
from typing import Literal

import numpy as np
from msgspec import Struct

from ilfate.backends.sizes import download_size, measured_size
from ilfate.base.arrays import Ints
from ilfate.base.budgets import BYTES, PERCENT, BudgetResult, parse_quantity, parse_terms
from ilfate.base.errors import InputError, NoMatchError, UsageError
from ilfate.base.files import DiskFile, StrPath
from ilfate.builds.manifest import Role
from ilfate.formats.signatures import namespace_of
from ilfate.index.items import Items
from ilfate.index.mangling import sanitise
from ilfate.queries.size.levels import Classifier, Level
from ilfate.queries.size.scopes import possible_scopes
from ilfate.queries.size.tree import Comparison, size_rows

_SCOPES = {
    "asm": Level.ASSEMBLY,
    "assembly": Level.ASSEMBLY,
    "ns": Level.NAMESPACE,
    "namespace": Level.NAMESPACE,
}
_CONTRIBUTORS = 5
_TERMS = ("max", "growth", "level")
_SEVERITIES: dict[str, Literal["error", "warn"]] = {"error": "error", "warn": "warn", "warning": "warn"}
_NAME = re.compile(r'(?i)(?:,|^|(?<=:))\s*name\s*=\s*(?:"((?:[^"]|"")+)"|([^,:"]+))')
_FILE_FORM = 'write budgets = ["max=25mb"], or [[budget]] tables with scope, max and growth'


class SizeBudget:
    """One budget. Without a scope it is about `total`, the size of the shipped file."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        named = _NAME.search(self.text)
        self.title = named and (named[1].replace('""', '"') if named[1] else named[2].strip())
        scope, _, limits = _NAME.sub("", self.text, count=1).rpartition(":")
        word, _, self.name = (part.strip() for part in scope.partition("="))
        self.level = _SCOPES.get(word.lower())
        self.is_download = scope.strip().lower() in ("download", "brotli")
        if not (self.name if self.level else self.is_download or scope.strip().lower() in ("", "total")):
            raise UsageError(
                f"budget '{text}': '{scope}' is no scope; write total, download, asm=NAME or ns=NAME"
            )
        if not limits.strip():
            raise UsageError(f"budget '{text}' sets no limit; write max=25mb, growth=1% or both")
        terms = parse_terms(limits.strip(" ,"), _TERMS)
        if not terms.keys() & {"max", "growth"} or terms.get("level", "error") not in _SEVERITIES:
            raise UsageError(
                f"budget '{text}' needs a limit, and its level is warn or error; write max=25mb,level=warn"
            )
        self.severity = _SEVERITIES[terms.get("level", "error")]
        self.scope = self.name or ("the download" if self.is_download else "the build")
        self.most = floor(parse_quantity(terms["max"], BYTES)) if "max" in terms else None
        self.growth = parse_quantity(terms["growth"], BYTES | PERCENT) if "growth" in terms else None
        self._relative = terms.get("growth", "").endswith("%")

    def __repr__(self) -> str:
        return f"SizeBudget({self.text!r})"

    def allowed_growth(self, baseline: int | None) -> int | None:
        if self.growth is None or baseline is None:
            return None
        return floor(self.growth * (Fraction(baseline, 100) if self._relative else 1))

    def judge(self, size: int, baseline: int | None) -> tuple[bool, str]:
        """Return whether these sizes are within the limits, and the figures."""
        excesses, figures = [], [f"{size:,} bytes"]
        if self.most is not None:
            excesses.append(size - self.most)
            figures.append(_against(size, self.most))
        if self.growth is not None and baseline is None:
            figures.append("growth not checked, for lack of a baseline")
        elif baseline is not None and (allowed := self.allowed_growth(baseline)) is not None:
            excesses.append(size - baseline - allowed)
            share = f" ({(size - baseline) / baseline:+.2%})" if baseline else ""
            figures.append(
                f"{size - baseline:+,}{share} since {baseline:,}, {_against(size - baseline, allowed)}"
            )
        return max(excesses, default=0) <= 0, "; ".join(figures)


def _against(size: int, limit: int) -> str:
    return (
        f"{size - limit:,} over the limit of {limit:,}" if size > limit else f"within the limit of {limit:,}"
    )


class LargeRow(Struct, frozen=True):
    name: str
    size: int


class GrownRow(Struct, frozen=True):
    name: str
    delta: int


class SizeVerdict(BudgetResult, frozen=True):
    size: int
    """The bytes in its scope."""
    baseline: int | None
    """Those of the old build."""
    contributors: tuple[GrownRow | LargeRow, ...]
    """Of a breach: what grew most in its scope or, with no baseline or no growth, what is largest."""
    name: str | None
    """The one that the budget file gives it."""
    level: Literal["error", "warn"]
    """A breach of one that only warns does not fail."""
    scope: str
    max_size: int | None
    """The most bytes that it allows."""
    max_growth: int | None
    """The most bytes of growth that it allows."""


def parse_budgets(budgets: Iterable[str | SizeBudget] | str) -> list[SizeBudget]:
    texts = [budgets] if isinstance(budgets, str) else budgets
    return [budget if isinstance(budget, SizeBudget) else SizeBudget(budget) for budget in texts]


def read_budget_file(path: StrPath) -> list[str]:
    """Return the budgets of a TOML file, each as `--budget` would take it."""
    import tomllib

    file = DiskFile(path)
    try:
        document = tomllib.loads(file.text())
    except (ValueError, RecursionError) as error:
        raise InputError(file.label, f"not valid TOML ({error})", _FILE_FORM) from error
    try:
        texts = [SizeBudget(_entry_text(entry)).text for entry in _entries(document)]
    except UsageError as error:
        cause, _, remedy = str(error).rpartition("; ")
        raise InputError(file.label, cause, remedy) from error
    if not texts:
        raise InputError(file.label, "holds no budget", _FILE_FORM)
    return texts


def _entries(document: dict[str, object]) -> list[object]:
    entries: list[object] = []
    for key, value in document.items():
        if key.lower() not in ("budget", "budgets"):
            raise UsageError(f"unknown key '{key}'; {_FILE_FORM}")
        entries += value if isinstance(value, list) else [value]
    return entries


def _entry_text(entry: object) -> str:
    if isinstance(entry, str):
        return entry
    if not isinstance(entry, dict):
        raise UsageError(f"{entry!r} is no budget; {_FILE_FORM}")
    scopes = [f"{value}:" for key, value in entry.items() if key.lower() == "scope"]
    terms = {key.lower(): str(value) for key, value in entry.items() if key.lower() != "scope"}
    if "name" in terms:
        terms["name"] = '"' + terms["name"].replace('"', '""') + '"'
    return "".join(scopes) + ",".join(f"{key}={value}" for key, value in terms.items())


def require_baseline(budgets: Iterable[SizeBudget]) -> None:
    for budget in budgets:
        if budget.growth is not None:
            remedy = "use 'ilfate diff OLD NEW', or pass --allow-missing-baseline"
            raise UsageError(f"budget '{budget.text}' limits growth, and there is no baseline; {remedy}")


def check_budget(budget: SizeBudget, new: Classifier, comparison: Comparison | None = None) -> SizeVerdict:
    sides = [new] if comparison is None else [new, comparison.old]
    rows = [_scope_rows(budget, side.items) for side in sides]
    size, before = _scope_size(budget, new, rows[0]), None
    if comparison is not None and budget.growth is not None:
        before = _scope_size(budget, comparison.old, rows[1])
    if budget.level is not None:
        _check_scope(budget, sides)
    passed, detail = budget.judge(size, before)
    levels = [Level.ASSEMBLY if budget.level is None else Level.TYPE]
    contributors: tuple[GrownRow | LargeRow, ...] = ()
    if not passed and comparison is not None:
        grown = (row for row in comparison.rows(rows[1], rows[0], levels) if row.delta > 0)
        contributors = tuple(GrownRow(row.name, row.delta) for row in islice(grown, _CONTRIBUTORS))
    if not (passed or contributors):
        largest = size_rows(new, rows[0], levels)[:_CONTRIBUTORS]
        contributors = tuple(LargeRow(row.name, row.size) for row in largest)
    return SizeVerdict(
        budget.text,
        passed,
        detail,
        size,
        before,
        contributors,
        budget.title,
        budget.severity,
        budget.scope,
        budget.most,
        budget.allowed_growth(before),
    )


def _scope_rows(budget: SizeBudget, items: Items) -> Ints:
    if budget.level is None:
        return np.arange(len(items))
    if budget.level is Level.ASSEMBLY:
        return np.flatnonzero(items.in_assembly(budget.name))
    # Where only symbols name the types, the namespace is what they start with.
    prefix = f"{sanitise(budget.name)}_"
    mangled = items.of_types(lambda each: each.mangled and (each.name or "").startswith(prefix))
    return np.flatnonzero(items.in_namespace(budget.name) | mangled)


def _check_scope(budget: SizeBudget, sides: Sequence[Classifier]) -> None:
    """A scope must have bytes, unless its limit is zero. Then it must be one that could have had some."""
    by_assembly, name = budget.level is Level.ASSEMBLY, budget.name

    def holds(names: set[str]) -> bool:
        if by_assembly:
            return name.lower() in map(str.lower, names)
        return any(f"{each}.".startswith(f"{name}.") for each in names)

    types = (each for side in sides for each in side.items.types)
    names = {each.assembly or "" if by_assembly else namespace_of(each.name or "") for each in types}
    cause = f"no {budget.level} {name} is in the build"
    if not holds(names) and 0 in (budget.most, budget.growth):
        for scopes in (possible_scopes(side.build) for side in sides):
            names.update(scopes.assemblies if by_assembly else scopes.namespaces)
        cause += ", and none is known to have types that it could use"
    if not holds(names):
        raise NoMatchError(f"budget '{budget.text}': {cause}", tuple(get_close_matches(name, sorted(names))))


def _scope_size(budget: SizeBudget, side: Classifier, rows: Ints) -> int:
    if budget.level is not None:
        if not any(each.assembly for each in side.items.types):
            raise side.build.lacks(Role.SYMBOLS, f"would name what the budget '{budget.text}' measures")
        return int(side.items.sizes[rows].sum())
    size = download_size(side.build) if budget.is_download else measured_size(side.build, side.items)
    if size is None and budget.is_download:
        cause = f"no .br files of Blazor's, which are what the budget '{budget.text}' measures"
        raise InputError(side.build.location, cause, "give a published wwwroot, or write total")
    if size is None:
        raise side.build.lacks(Role.IMAGE, f"is what the budget '{budget.text}' measures")
    return size
