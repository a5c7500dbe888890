"""What the .NET compiler did with each method. Names are loaded on first use, so importing is instant."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ilfate.base.budgets import BudgetResult
    from ilfate.base.errors import IlfateError, InputError, NoMatchError, UsageError
    from ilfate.formats.signatures import Signature
    from ilfate.managed.identity import MethodIdentity
    from ilfate.managed.patterns import Pattern

__version__ = "0.1.0"

__all__ = [
    "BudgetResult",
    "IlfateError",
    "InputError",
    "MethodIdentity",
    "NoMatchError",
    "Pattern",
    "Signature",
    "UsageError",
]

_HOMES = {
    "base.budgets": ("BudgetResult",),
    "base.errors": ("IlfateError", "InputError", "NoMatchError", "UsageError"),
    "formats.signatures": ("Signature",),
    "managed.identity": ("MethodIdentity",),
    "managed.patterns": ("Pattern",),
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(importlib.import_module(f"ilfate.{module}"), name)
                return value
        raise AttributeError(f"module 'ilfate' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
