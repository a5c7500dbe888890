"""The calls in one method of a build. The analysis behind them is stored, since it takes in the program."""

from msgspec import Struct

from ilfate.base.stages import stage, stored
from ilfate.build import Build
from ilfate.calls.listing import Binding, list_calls
from ilfate.calls.results import CallSite
from ilfate.managed.resolution import Definition, Resolver


class _Bindings(Struct):
    distinct: list[Binding]
    numbers: dict[str, dict[int, dict[int, int]]]
    """By assembly, row of a live method, and IL offset: a place in `distinct`."""


def call_sites(build: Build, method: Definition) -> tuple[CallSite, ...] | None:
    """Return None for a method without IL. Only the application's dispatches have targets."""
    inputs, name = build.inputs, method.assembly.name
    sites = list_calls(method, inputs.resolver, {})
    if not (sites and any(site.open and site.callee for site in sites)):
        return sites
    if name not in inputs.application or inputs.assembly(build.name) is None:
        return sites
    # The shared framework of a ReadyToRun application is no part of its build, and may change without it.
    analyse, resolver = _stored, inputs.resolver
    if build.manifest.deployment:
        from ilfate.queries.calls import loader_of

        analyse, resolver = _unstored, Resolver(loader_of(build))
    found = analyse(build, ())
    if method.rid not in found.numbers.get(name, ()):
        # Whatever keeps a method that the entry point does not reach may create any class.
        found = analyse(build, ("*",))
    numbers = found.numbers.get(name, {}).get(method.rid, {})
    return list_calls(method, resolver, {offset: found.distinct[n] for offset, n in numbers.items()})


def _analyse(build: Build, roots: tuple[str, ...]) -> _Bindings:
    from ilfate.queries.calls import call_graph_of

    graph, distinct = call_graph_of(build, roots=roots), dict[Binding, int]()
    numbers: dict[str, dict[int, dict[int, int]]] = {}
    for (name, rid), bindings in graph.bindings():
        own = {offset: distinct.setdefault(bound, len(distinct)) for offset, bound in bindings.items()}
        numbers.setdefault(name, {})[rid] = own
    for warning in graph.warnings:
        build.warn(warning)
    return _Bindings(list(distinct), numbers)


_stored, _unstored = stored(_analyse), stage(_analyse)
