"""The whole size tree at once, with each body tied to its method."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial

import numpy as np
from msgspec import Struct

from ilfate.base.arrays import NONE, Bools, Ints, flags, picked
from ilfate.base.progress import progress
from ilfate.build import Build
from ilfate.index.bodies import column
from ilfate.index.items import Basis, ItemKind, Items, group_rows, intern
from ilfate.queries.report.methods import MethodTable, row_of
from ilfate.queries.size.levels import Classifier, Level

LEVELS = (Level.ASSEMBLY, Level.NAMESPACE, Level.TYPE, Level.METHOD)


class SizeTree(Struct, frozen=True, eq=False):
    """Assemblies, namespaces, types, instantiations and methods. Node 0 is the whole; children add up."""

    parents: Ints
    names: list[str]
    sizes: Ints
    is_code: Bools
    """Whether it holds any method's code."""
    in_application: list[bool | None]
    """None where nothing names the assembly."""
    methods: Ints
    """For a body, the row of its definition; otherwise `NONE`."""
    items: Ints
    """For a body, its item; otherwise `NONE`."""
    is_type: Bools
    """Whether it is a row of `size --by type`. A generic definition that gathers such rows is none."""
    savings: Mapping[str, int]
    """The negative rows of `size`, for which a treemap has no area."""


def size_tree(
    build: Build,
    items: Items,
    application: Collection[str],
    table: MethodTable | None,
) -> SizeTree:
    rows = np.flatnonzero(items.sizes > 0)
    total = int(items.sizes[rows].sum())
    method_of = np.full(len(items), NONE) if table is None else _methods(items, table)
    parents, names, sizes, samples, has_code = [NONE], [build.name], [total], [0], [True]
    nodes, is_code = np.zeros(len(rows), np.int64), items.of_methods[rows]
    by_level = []
    with progress("Grouping sizes", len(LEVELS) + 1) as advance:
        for codes, name_of in _groupings(build, items, rows, method_of, table):
            firsts, groups = group_rows(nodes, codes)
            totals = np.bincount(groups, items.sizes[rows]).astype(np.int64).tolist()
            made, with_code = [], (np.bincount(groups, is_code) > 0).tolist()
            for parent, item, size, code in zip(
                nodes[firsts].tolist(), rows[firsts].tolist(), totals, with_code, strict=True
            ):
                label = name_of(item)
                # What has no place at a level would only repeat its parent.
                if parent and size == sizes[parent] and label == names[parent]:
                    made.append(parent)
                    continue
                made.append(len(names))
                parents.append(parent)
                names.append(label)
                sizes.append(size)
                samples.append(item)
                has_code.append(code)
            nodes = np.array(made, np.int64)[groups]
            by_level.append(nodes)
            advance(1)
    is_own = [None if each.assembly is None else each.assembly in application for each in items.types]
    own = [None, *picked(is_own, items.type_rows[samples[1:]])]
    savings = dict[str, int]()
    for item in np.flatnonzero(items.sizes < 0).tolist():
        name = f"[{ItemKind(items.kinds.item(item)).title}]"
        savings[name] = savings.get(name, 0) + items.sizes.item(item)
    methods, bodies = np.full(len(names), NONE), np.full(len(names), NONE)
    methods[nodes[is_code]], bodies[nodes[is_code]] = method_of[rows[is_code]], rows[is_code]
    has_type = items.of_types(lambda each: each.name is not None)[rows]
    return SizeTree(
        np.array(parents),
        names,
        np.array(sizes),
        np.array(has_code),
        own,
        methods,
        bodies,
        flags(by_level[-2][has_type], len(names)),
        savings,
    )


def _groupings(
    build: Build, items: Items, rows: Ints, method_of: Ints, methods: MethodTable | None
) -> Iterator[tuple[Ints, Callable[[int], str]]]:
    """Yield, from the outermost level in, each row's group and the function that names an item's group."""
    # With `kind` among its levels, the classifier names blobs and resources one by one.
    table = Classifier(build, items, (*LEVELS, Level.KIND))
    of_generic = items.of_types(lambda each: "`" in (each.name or ""))
    listed = np.where(of_generic | items.is_generic, NONE, method_of)
    # A method with several bodies has another name for each.
    listed[np.append(np.bincount(listed[listed != NONE]), [0])[listed] > 1] = NONE

    def name(level: Level, item: int) -> str:
        if methods and level is Level.METHOD and (row := int(listed[item])) != NONE:
            return methods.names[row]
        return table.label(level, item).name

    def definition(item: int) -> str:
        return table.definition_name(items.type(item)) if of_generic[item] else name(Level.TYPE, item)

    for level in LEVELS:
        codes = group_rows(table.codes(level, rows))[1]
        if level is Level.TYPE:
            # Thousands of small instantiations show up only when their definition gathers them.
            owners = intern((each.name for each in items.types), None)[0][items.type_rows[rows]]
            yield np.where(of_generic[rows], ~owners, codes), definition
        yield codes, partial(name, level)


def _methods(items: Items, table: MethodTable) -> Ints:
    """Return the method of each item that is a body."""
    found, owned = np.full(len(items), NONE), table.index.ownership
    if items.basis is Basis.MSTAT:
        # The join has tied most of the mstat's rows to their methods already.
        tied = owned.by_signature & (owned.bodies.mstat_rows != NONE)
        tied[tied] = ~owned.shares[owned.holders[tied]]
        found[owned.bodies.mstat_rows[tied]] = owned.holders[tied]
    rest = np.flatnonzero((found == NONE) & items.of_methods)
    samples, groups = items.definitions(rest)
    found[rest] = column(row_of(owned.catalog, items.identity(row)) for row in samples.tolist())[groups]
    return found
