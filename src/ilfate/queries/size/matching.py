"""Which item of one build is which of another. The rules for names are those of `managed/matching.py`."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from itertools import chain

import numpy as np

from ilfate.backends.nativeaot.mstat_items import QUOTED_LITERAL
from ilfate.base.arrays import NONE, Bools, Ints, flags, picked
from ilfate.formats.signatures import type_text
from ilfate.index.items import Basis, DeclaringType, ItemKind, Items, group_rows
from ilfate.index.mangling import async_part
from ilfate.managed.matching import KeyedRows, KeyWriter, loosened, pair, pair_in_order

# As both a type's name and a symbol have it.
_NUMBERED_TYPE = re.compile(r"(?:d__|DisplayClass)[0-9]+")
_MANGLED_ORDINAL = re.compile(r"(?<=_)[0-9]+|(?<=DisplayClass)[0-9]+")
_STATE_MACHINE = re.compile(r"(.*)\+<(.*)>d(?:__[0-9]+)?(?:`[0-9]+)?")
_OBJECTS = (ItemKind.STRING_LITERALS, ItemKind.FROZEN_OBJECTS)
_Key = tuple[str, str, int, str | None, str | None]
"""An item's name, detail, kind, assembly and section."""


class _Pairing:
    """The partner of each new item so far, and the rows of both tables that may still get one."""

    def __init__(self, old: Items, new: Items, partners: Ints | None = None) -> None:
        self.tables = old, new
        self.partners = np.full(len(new), NONE)
        self.left = [np.arange(len(old)), np.arange(len(new))]
        if partners is not None:
            self.left = [
                np.flatnonzero(~flags(partners, len(old) + 1)[:-1]),
                np.flatnonzero(partners == NONE),
            ]

    def narrow(
        self, columns: Callable[[Items], Sequence[Ints]], key: Callable[[Items, int], Hashable]
    ) -> None:
        """Set aside the rows whose key the other table lacks. Rows that agree in the columns share a key."""
        found = []
        for items, rows in zip(self.tables, self.left, strict=True):
            firsts, groups = group_rows(*(column[rows] for column in columns(items)))
            found.append(([key(items, row) for row in rows[firsts].tolist()], groups))
        common = set(found[0][0]).intersection(found[1][0])
        self.left = [
            rows[np.array([key in common for key in keys], np.bool_)[groups]]
            for rows, (keys, groups) in zip(self.left, found, strict=True)
        ]

    def pair_equal(self, keys_of: Callable[[Items, Ints], Sequence[Hashable]]) -> None:
        partners = self.partners.tolist()
        keys = list(map(keys_of, self.tables, self.left))
        left = pair_in_order([rows.tolist() for rows in self.left], keys, partners)
        self.partners, self.left = np.array(partners, np.int64), [np.array(rows, np.int64) for rows in left]

    def pair_by_name(self, before: Ints, after: Ints, reword: Callable[[str], str] = str) -> None:
        found = pair(_keyed(self.tables[0], before, reword), _keyed(self.tables[1], after, str))
        self.partners[after] = np.append(before, [NONE])[np.array(found, np.int64)]


def match_items(old: Items, new: Items) -> Ints:
    """Return, for each new item, the old item that means the same, or NONE."""
    pairing, loose = _Pairing(old, new), cache(loosened)

    def loose_member(items: Items, row: int) -> Hashable:
        declaring = items.type(row)
        if declaring.mangled:
            return declaring.assembly
        return declaring.assembly, loose(declaring.name or ""), loose(items.name(row))

    def loose_owner(items: Items, row: int) -> Hashable:
        return items.type(row).mangled or loosened(write.type(items.owner(row)))

    write = KeyWriter()
    if old.basis is new.basis is Basis.MSTAT and old.first_symbols and new.first_symbols:
        # Most items are just as they were, and finding those needs no instantiation decoded.
        pairing.narrow(lambda items: (items.type_rows, items.name_rows), loose_member)
        pairing.pair_equal(_fingerprints)
    elif old.basis is new.basis is Basis.FILES:
        pairing.narrow(lambda items: (items.type_rows, items.name_rows), loose_member)
        pairing.pair_equal(_plain_keys)
    elif old.basis is not new.basis or any(each.mangled for each in (*old.types, *new.types)):
        _pair_by_symbol(pairing)
    pairing.narrow(lambda items: (items.type_rows, items.name_rows), loose_member)
    pairing.narrow(lambda items: (items.owners,), loose_owner)
    pairing.pair_by_name(pairing.left[0], pairing.left[1])
    if renamed := _renumbered_types(pairing):
        _pair_again(pairing, renamed)
    if not (old.has_runtime_async or new.has_runtime_async):
        return pairing.partners
    # Under runtime async, a method's variant has the code that its state machine's `MoveNext` had.
    rest = _Pairing(old, new, pairing.partners)
    rest.pair_equal(lambda items, rows: [_async_code(items, row) or object() for row in rows.tolist()])
    return np.where(pairing.partners == NONE, rest.partners, pairing.partners)


def _async_code(items: Items, row: int) -> Hashable:
    """Return the async method whose statements an item holds."""
    owner, name = items.type(row).name or "", items.name(row)
    if name == "MoveNext" and (machine := _STATE_MACHINE.fullmatch(owner)):
        owner, name = machine.groups()
    elif async_part(items.symbol(row)) != "async_variant":
        return None
    arguments = tuple(map(type_text, chain(*items.instantiation(row))))
    return items.type(row).assembly, loosened(owner), loosened(name), arguments


def with_moved(old: Items, new: Items, partners: Ints) -> Ints:
    """Return `partners`, in which the members of a type that went to another assembly have theirs too."""
    before, after = ({(each.name, each.assembly) for each in items.types} for items in (old, new))
    moved = {name for name, _ in before - after} & {name for name, _ in after - before} - {None}
    if not moved:
        return partners
    pairing = _Pairing(old, new, partners)
    pairing.narrow(
        lambda items: (items.type_rows,), lambda items, row: items.type(row).name in moved or object()
    )
    pairing.pair_equal(lambda items, rows: [key[:3] for key in _keys(items, rows, loosened)])
    return np.where(partners == NONE, pairing.partners, partners)


def find_renamed(old: Items, new: Items, partners: Ints, is_own: Callable[[DeclaringType], bool]) -> Bools:
    """Return which new items without a partner stand in for an old one of the same kind and size.

    The user's own may have any other name. A library's must be the same member, over other type arguments.
    """
    pairing = _Pairing(old, new, partners)
    library_type = cache(lambda declaring: None if is_own(declaring) else declaring)

    def keys(items: Items, rows: Ints, by_name: bool) -> list[Hashable]:
        types = picked(list(map(library_type, items.types)), items.type_rows[rows])
        names = picked(items.names, items.name_rows[rows])
        names = [name if by_name or each else "" for name, each in zip(names, types, strict=True)]
        return list(zip(items.sizes[rows].tolist(), items.kinds[rows].tolist(), types, names, strict=True))

    pairing.narrow(lambda items: (items.type_rows,), lambda items, row: library_type(items.type(row)))
    pairing.pair_equal(lambda items, rows: keys(items, rows, by_name=True))
    pairing.pair_equal(lambda items, rows: keys(items, rows, by_name=False))
    renamed: Bools = pairing.partners != NONE
    return renamed


def _renumbered_types(pairing: _Pairing) -> dict[str, str]:
    """Return the new name of each closure or state machine whose old name another has taken.

    Its methods tell which it is. Its data and its instantiations look just like the other's.
    """
    (old, new), rows, renamed = pairing.tables, pairing.left[1], dict[str, str]()
    rows = rows[(pairing.partners[rows] != NONE) & (new.kinds[rows] == ItemKind.CODE)]
    for row in rows[np.argsort(-new.sizes[rows], kind="stable")].tolist():
        before, after = old.type(pairing.partners[row]).name, new.type(row).name
        if before and after and before != after and _NUMBERED_TYPE.search(before):
            renamed.setdefault(before, after)
    return renamed if any(each.name in renamed for each in new.types) else {}


def _pair_again(pairing: _Pairing, renamed: Mapping[str, str]) -> None:
    """Pair whatever may mention the renamed types once more, as if they had always had their new names."""
    numbers = {found for name in (*renamed, *renamed.values()) for found in _NUMBERED_TYPE.findall(name)}

    def has_number(text: str | None) -> bool:
        return not numbers.isdisjoint(_NUMBERED_TYPE.findall(text or ""))

    free, again = (
        items.of_types(lambda each: has_number(each.name)) | np.fromiter(map(has_number, items.symbols), bool)
        for items in pairing.tables
    )
    again |= np.append(free, False)[pairing.partners]
    free[pairing.partners[again & (pairing.partners != NONE)]] = True
    names = re.compile(f"(?:{'|'.join(map(re.escape, renamed))})(?![0-9_])")
    pairing.pair_by_name(
        np.flatnonzero(free),
        np.flatnonzero(again),
        lambda key: names.sub(lambda found: renamed[found[0]], key),
    )


def _pair_by_symbol(pairing: _Pairing) -> None:
    """Pair the methods that one build can name and the other knows only by symbol."""
    before, after = (
        set(picked(items.symbols, np.flatnonzero(items.of_types(lambda each: each.mangled))))
        for items in pairing.tables
    )
    lopsided = before ^ after
    pairing.pair_equal(lambda items, _: [each if each in lopsided else object() for each in items.symbols])


def _fingerprints(items: Items, rows: Ints) -> list[Hashable]:
    """A symbol alone will not do: a new overload takes over another's."""
    write, (firsts, groups) = KeyWriter().signature, group_rows(items.signatures[rows])
    signatures = picked([write(items.signature(row)) for row in rows[firsts].tolist()], groups)
    types, names = picked(items.types, items.type_rows[rows]), picked(items.names, items.name_rows[rows])
    labelled = rows[rows < len(items.first_symbols)]
    symbols, sizes = (
        [*items.first_symbols[labelled], *[""] * (len(rows) - len(labelled))],
        items.sizes[rows].tolist(),
    )
    return list(zip(symbols, types, names, signatures, sizes, strict=True))


def _plain_keys(items: Items, rows: Ints) -> list[Hashable]:
    """Only a member without overloads has a key, which then needs no signature decoded."""
    members = group_rows(items.type_rows, items.name_rows, items.kinds)[1]
    types, names = picked(items.types, items.type_rows[rows]), picked(items.names, items.name_rows[rows])
    keys = zip(types, names, items.kinds[rows].tolist(), items.sizes[rows].tolist(), strict=True)
    alone = (np.bincount(members) == 1)[members[rows]].tolist()
    return [key if is_alone else object() for key, is_alone in zip(keys, alone, strict=True)]


def _keys(items: Items, rows: Ints, reword: Callable[[str], str]) -> list[_Key]:
    write, keys = KeyWriter(), list[_Key]()
    for row, kind in zip(rows.tolist(), items.kinds[rows].tolist(), strict=True):
        text = write.method(
            items.owner(row), items.name(row), items.signature(row), items.instantiation(row)[1]
        )
        # This tells apart items that agree in all the rest, such as two string literals.
        detail = "" if items.basis is Basis.MSTAT else items.symbol(row)
        if kind in _OBJECTS and items.owner(row):
            detail = write.type(items.heap.type(items.object_types.item(row)))
        elif kind in _OBJECTS:
            detail = QUOTED_LITERAL.sub("", items.symbol(row))
        keys.append((reword(text), reword(detail), kind, items.type(row).assembly, items.section(row)))
    return keys


def _keyed(items: Items, rows: Ints, reword: Callable[[str], str]) -> KeyedRows:
    keys = _keys(items, rows, reword)

    def loose_key(position: int) -> Hashable:
        (text, detail, kind, *place), declaring = keys[position], items.type(rows.item(position))
        if kind != ItemKind.CODE:
            text += f"\4{detail}"
        if declaring.mangled or (kind == ItemKind.FROZEN_OBJECTS and declaring.name is None):
            text = _MANGLED_ORDINAL.sub("", text).replace("_", "")
        return loosened(text), kind, *place

    return KeyedRows(keys, loose_key, items.sizes[rows].tolist())
