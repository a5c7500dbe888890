"""Why a method, a type, a namespace or an assembly is in the image."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from msgspec.structs import replace

from ilfate.base.arrays import NONE, Bools, Ints, distinct
from ilfate.base.errors import UsageError
from ilfate.base.graph import Search, nearest_marked
from ilfate.base.progress import progress
from ilfate.build import Build, question
from ilfate.builds.manifest import Role
from ilfate.formats.dgml import LinkKind
from ilfate.index.model import Fate
from ilfate.queries.why.answers import Chain, Explanation, Explanations, Saving
from ilfate.queries.why.chains import Chains
from ilfate.queries.why.compiled_contents import CompiledContents
from ilfate.queries.why.graph import DependencyGraph, SpanningTree
from ilfate.queries.why.logs import has_graph, log_role, reasons_of, require_reasons
from ilfate.queries.why.reasons import Contents, Reasons, SubjectNodes
from ilfate.queries.why.subjects import Subject, find_subject

_HAS_CODE = (Fate.COMPILED, Fate.FOLDED, Fate.AMBIGUOUS)
_TRIES_PER_PATH = 10
_CALLERS_TRIED = 2000
_SMALL_SHARE = 0.24


@question
def explain(build: Build, name: str, *, paths: int = 3, all_nodes: bool = False) -> Explanation:
    """Return what keeps `name` in the image: a method pattern, a type, a namespace or an assembly.

    A full graph gives up to `paths` chains, and an estimate of what dropping the subject would save.
    `all_nodes` keeps the compiler's bookkeeping nodes in the chains. An unknown name raises `NoMatchError`.
    """
    if paths < 1:
        raise UsageError("ask for at least one path")
    require_reasons(build)
    subject = find_subject(build, name)
    reasons = reasons_of(build) if has_graph(build) else None
    contents = _contents(build, subject, reasons)
    is_folded = not subject.is_instantiation and any(match.fate in _HAS_CODE for match in subject.matches)
    in_image, size = contents.exists or is_folded, contents.size
    found: tuple[Chain, ...] = ()
    saving = existing = None
    if reasons is not None:
        with progress("Tracing the reasons"):
            nodes = contents.nodes()
            in_image |= nodes.has_code
            if len(nodes.all):
                found, saving = _trace(reasons, subject, nodes, paths, all_nodes)
    elif in_image:
        raise build.lacks(log_role(build), f"would say why {subject.name} is in the image")
    else:
        build.note_missing(Role.SCAN_LOG, "inlined cannot be told from trimmed")
    if subject.is_instantiation and not in_image and not build.trimmed:
        existing = CompiledContents(build, replace(subject, is_instantiation=False)).instantiations()
    return Explanation(
        name=subject.name,
        kind=subject.kind,
        in_image=in_image,
        size=size,
        matches=subject.matches,
        instantiations=existing,
        notes=subject.notes,
        graph=reasons.kind if reasons else None,
        full_graph=reasons.log.is_full if reasons else None,
        paths=found,
        saving=saving,
        build=build.info(),
    )


@question
def explain_all(build: Build, names: Iterable[str], *, paths: int, all_nodes: bool) -> Explanations:
    return Explanations(
        tuple(explain(build, name, paths=paths, all_nodes=all_nodes) for name in names), build.info()
    )


def _contents(build: Build, subject: Subject, reasons: Reasons | None) -> Contents:
    if not build.trimmed:
        return CompiledContents(build, subject)
    from ilfate.queries.why.linker import ShippedContents

    return ShippedContents(build, subject, reasons)


def _trace(
    reasons: Reasons, subject: Subject, nodes: SubjectNodes, limit: int, all_nodes: bool
) -> tuple[tuple[Chain, ...], Saving | None]:
    graph, several = DependencyGraph(reasons, nodes.all), len(subject.matches) > 1
    inside, is_full = graph.mask(graph.explained), graph.log.is_full
    # Every chain stays among what is needed without the subject, so each is a reason by itself.
    without = graph.tree_without(inside)
    preferred = graph.mask(graph.nodes.searchsorted(nodes.created) if subject.kind == "type" else [])
    candidates = _candidates(without, inside, _ways_in(without, inside, preferred), several)
    found = _distinct(
        map(Chains(without, all_nodes=all_nodes).chain, candidates), limit if several or is_full else 1
    )
    reasons.build.note_missing(Role.MSTAT, "types are left out and no saving is estimated")
    if not is_full or (weights := reasons.weights()) is None:
        return found, None
    from ilfate.queries.why.causes import estimate_saving

    return found, estimate_saving(without, inside, weights)


def _ways_in(without: SpanningTree, inside: Bools, preferred: Bools) -> list[int]:
    """Return one link into each node by which the subject is entered, first that which leads to most."""
    graph = without.graph
    links = np.flatnonzero(inside[graph.targets] & without.reached[graph.sources])
    sources, targets = graph.sources[links], graph.targets[links]
    led_to = np.zeros(graph.count, np.int64)
    if len(distinct(targets)) > 1:
        nearest = nearest_marked(graph.tree.parents, graph.mask(targets))[inside]
        led_to = np.bincount(nearest[nearest != NONE], minlength=graph.count)
    order = np.lexsort((-led_to[targets], without.nearest_own[sources] == NONE, ~preferred[targets]))
    return _firsts(links[order], targets[order])


def _candidates(
    without: SpanningTree, inside: Bools, ways_in: list[int], several: bool
) -> Iterator[list[int]]:
    """Yield the links of chains to the subject, the best first."""
    graph = without.graph

    def search_up(links: list[int]) -> Search:
        """The chain follows the first half of a condition; the second is shown beside it."""
        targets, followed = graph.targets[links], graph.kinds != LinkKind.SECONDARY
        removed = ~(without.reached | graph.mask(targets))
        return graph.reversed.search(targets, removed=removed, ends=graph.own & ~inside, edges=followed)

    def through(search: Search, node: int) -> list[int]:
        return without.links_to(node) + graph.reversed.path(search.via, node)[::-1]

    def through_own(search: Search) -> Iterator[list[int]]:
        found = _by_depth(search, graph.own)
        return (through(search, node) for node in _firsts(found, graph.methods[found]))

    for link in ways_in if several else ways_in[:1]:
        nearest = next(through_own(search_up([link])), None) if graph.log.is_full else None
        yield nearest or [*without.links_to(graph.sources.item(link)), link]
    if not graph.log.is_full:
        return
    # Then one through each of the user's methods that leads in, and one through each other caller.
    yield from through_own(search := search_up(ways_in))
    near = _by_depth(search, ~graph.conditional & ~graph.own)[:_CALLERS_TRIED]
    methods = graph.mask(near[[role == "method" for role in Chains(without).roles.of(near.tolist())]])
    for caller in near[methods[near]].tolist():
        nodes = graph.targets[links := through(search, caller)]
        if len(distinct(nodes)) == len(nodes) and not methods[nodes[-search.depth[caller] :]].any():
            yield links


def _by_depth(search: Search, wanted: Bools) -> Ints:
    nodes = np.flatnonzero((search.depth > 0) & wanted)
    return nodes[np.argsort(search.depth[nodes], kind="stable")]


def _firsts(values: Ints, keys: Ints) -> list[int]:
    """Return the first value that has each key, in their order."""
    found: list[int] = values[np.sort(np.unique(keys, return_index=True)[1])].tolist()
    return found


def _distinct(chains: Iterator[Chain], limit: int) -> tuple[Chain, ...]:
    """Return the first chains that are more than a small variation of an earlier one."""
    found: list[Chain] = []
    for chain in islice(chains, limit * _TRIES_PER_PATH):
        if not any(_resembles(chain, earlier) for earlier in found):
            found.append(chain)
        if len(found) == limit:
            break
    return tuple(found)


def _resembles(chain: Chain, other: Chain) -> bool:
    news = {step.method or step.name: step for step in chain}
    for step in other:
        news.pop(step.method or step.name, None)
    is_notable = any(step.own or step is chain[-1] for step in news.values())
    return not is_notable and len(news) <= _SMALL_SHARE * len(chain)
