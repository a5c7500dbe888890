"""What every budget shares: `key=value` terms, quantities with units, and the verdict."""

import re
from collections.abc import Collection, Mapping
from fractions import Fraction

from msgspec import Struct

from ilfate.base.errors import UsageError

BYTES = {"": 1, "b": 1, "kb": 1 << 10, "kib": 1 << 10, "mb": 1 << 20, "mib": 1 << 20, "gb": 1 << 30}
MILLISECONDS = {"ms": 1, "s": 1000}
COUNT = {"": 1}
PERCENT = {"%": 1}

_QUANTITY = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?)\s*([a-z%]*)")


class BudgetResult(Struct, frozen=True):
    """One budget as it was written, whether it held, and the exact figures behind that."""

    budget: str
    passed: bool
    detail: str


def parse_terms(text: str, keys: Collection[str]) -> dict[str, str]:
    """Return the terms of `max=25mb,growth=1%`. Each of `keys` may appear once."""
    terms: dict[str, str] = {}
    for term in text.split(","):
        key, _, value = (part.strip() for part in term.lower().partition("="))
        if key not in keys or not value or key in terms:
            expected = " or ".join(f"{key}=..." for key in keys)
            raise UsageError(f"budget '{text}': cannot use '{term.strip()}'; write {expected}, each once")
        terms[key] = value
    return terms


def parse_quantity(text: str, units: Mapping[str, int]) -> Fraction:
    """Return a number with a unit, such as `1.5mb`, in the unit whose factor is 1."""
    found = _QUANTITY.fullmatch(text.strip().lower())
    if not found or found[2] not in units:
        named = ", ".join(unit for unit in units if unit)
        form = f"a number and one of {named}" if named else "a plain number"
        raise UsageError(f"'{text}' is not a limit; write {form}")
    return Fraction(found[1]) * units[found[2]]
