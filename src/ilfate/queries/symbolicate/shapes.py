"""The shapes in which one line says all about a frame. Each is a row of `SHAPES`."""

from msgspec import Struct

from ilfate.queries.symbolicate.logged import HEX, AddressKind, Edit

_ID = r"(?: \(BuildId: (?P<id>\w+)\))?"
_NUMBER = r"#(?P<number>\d{1,6}) +"
_VALGRIND = rf"(?:(?P<top>\bat)|\bby) 0x(?P<address>{HEX}): "


class Shape(Struct, frozen=True):
    """The groups of `pattern` say what is known of a frame. All are optional.

    `module` is its file, and `id` that file's build id. It lies at `distance` from the file's start, at
    `address` in the process, or at `offset` from `symbol`. It was running if `number` is 0 or `top` is
    there. `name` is whatever the tool calls it, and `span` the part to rewrite, if that is not the whole.
    """

    hint: str
    """Text that every such line has, which spares most lines the pattern."""
    pattern: str
    callers: AddressKind
    """What the address of any frame but the top one is."""
    edit: Edit = Edit.APPEND
    bases: tuple[int, ...] = ()
    """Where the tool loads a program."""


SHAPES = {
    "Android tombstone, Play Console": Shape(
        " pc ",
        rf"{_NUMBER}pc (?:0x)?(?P<distance>{HEX}) ++(?P<module>\S{{1,4000}}+(?: \(deleted\))?)"
        rf"(?: \(offset 0x{HEX}\))?(?P<name> \((?!BuildId: ).{{1,4000}}?\)(?= \(BuildId: |\s*\Z))?{_ID}",
        AddressKind.CALL,
    ),
    "systemd-coredump": Shape(
        " + 0x",
        rf"{_NUMBER}0x{HEX} (?P<name>.{{0,4000}}?)[(/](?P<module>[^(/]{{1,255}}?) \+ 0x(?P<distance>{HEX})\)",
        AddressKind.RETURN,
    ),
    "sanitizers": Shape(
        "+0x",
        rf"{_NUMBER}(?:0x{HEX} )?(?P<name>.{{0,4000}}?)[(/](?P<module>[^(/]{{1,255}}?)"
        rf"\+0x(?P<distance>{HEX})\){_ID}",
        AddressKind.CALL,
    ),
    "sanitizers, with symbols": Shape(
        " in ",
        rf"{_NUMBER}0x{HEX} in (?P<span>(?P<symbol>[\w<>,]{{1,9000}}+)) (?!\()\S+:\d",
        AddressKind.CALL,
        Edit.RENAME,
    ),
    "valgrind": Shape(
        "(in ",
        rf"{_VALGRIND}(?P<span>(?P<name>.{{1,4000}}?)) \(in (?P<module>.{{1,4000}}?)\)\s*\Z",
        AddressKind.CALL,
        Edit.REPLACE,
        (0x108000, 0x4000000),
    ),
    "valgrind, with symbols": Shape(
        ": ",
        rf"{_VALGRIND}(?P<span>(?P<symbol>[\w<>,]{{1,9000}}+)) \([^()]{{1,4000}}:\d+\)",
        AddressKind.CALL,
        Edit.RENAME,
    ),
    "backtrace_symbols, with an exported name": Shape(
        "[0x",
        rf"(?<![\w.-])(?P<module>[\w.-]{{1,255}}+)\((?P<symbol>\w{{1,9000}}+)\+0x(?P<offset>{HEX})\) ?"
        rf"\[0x{HEX}\]",
        AddressKind.EITHER,
    ),
}
