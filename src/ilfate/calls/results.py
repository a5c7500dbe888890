"""The values that a `CallGraph` returns."""

from dataclasses import dataclass

from ilfate.managed.identity import MethodIdentity


@dataclass(frozen=True, slots=True)
class CallSite:
    """A call and the methods that it can reach.

    `kind` is `virtual`, `interface`, `constrained` or `static` for a dispatch, and in one method's listing
    also `direct`, `new`, `pointer`, `delegate` or `indirect`. Only a dispatch has `preexistent`. If `open`
    is set, code that was not analysed can supply further targets.
    """

    caller: MethodIdentity
    il_offset: int
    callee: MethodIdentity | None
    preexistent: bool | None
    targets: tuple[MethodIdentity, ...]
    kind: str
    open: bool


@dataclass(frozen=True, slots=True)
class SealableClass:
    """A class that nothing derives from, and the sites that would become direct calls if it were sealed."""

    assembly: str
    type: str
    sites: tuple[CallSite, ...]


@dataclass(frozen=True, slots=True)
class CallStep:
    """One method on a path from a root.

    `il_offset` is the place in the step before that leads here. For a dispatch, `receiver` is a class that
    has this method as its target, and `created_in` is the method that creates one.
    """

    method: MethodIdentity
    reason: str
    il_offset: int | None = None
    receiver: str | None = None
    created_in: MethodIdentity | None = None


@dataclass(frozen=True, slots=True)
class CallPath:
    """Why a method is live: the steps from a root down to it. One that is not live has none."""

    method: MethodIdentity
    steps: tuple[CallStep, ...]
