"""The JSON shape of a typed value. Its conversion and its schema come from one walk, and so cannot differ."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from functools import cache, lru_cache, partial
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from ilfate.base.answers import LIBRARY_ONLY, NESTED, RECURRING, Document, published
from ilfate.base.ids import ADDRESS, Token
from ilfate.formats.signatures import TypeSig, type_text

SCHEMA = 1
_PRIMITIVES = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_HEX = {"type": "string", "pattern": "^0x[0-9a-f]+$"}


class _Shape(NamedTuple):
    schema: Mapping[str, Any]
    convert: Callable[[Any], object] | None = None
    """None where the encoder takes the value as it is."""
    classes: tuple[type, ...] = ()
    """Those that the schema refers to."""
    stream: Callable[[Any], Iterator[object]] | None = None
    """For an array, what converts its items one at a time."""


def _hint(owner: type, annotation: object) -> Any:
    def holder() -> None: ...

    holder.__annotations__ = {"return": annotation}
    return get_type_hints(holder, vars(sys.modules[owner.__module__]), include_extras=True)["return"]


@cache
def _members(kind: type) -> dict[str, _Shape]:
    found = {}
    for owner in reversed(kind.__mro__):
        hints = dict(getattr(owner, "__annotations__", {}))
        for name, member in vars(owner).items():
            if isinstance(member, published):
                hints[name] = member.fget.__annotations__["return"]
        for name in (name for name in hints if not name.startswith("_")):
            hint = _hint(owner, hints[name])
            if get_origin(hint) is not ClassVar and LIBRARY_ONLY not in getattr(hint, "__metadata__", ()):
                found[name] = _shape(hint)
    return found


def _is_record(kind: type) -> bool:
    markers = ("__struct_fields__", "__dataclass_fields__", "_fields")
    members = (member for owner in kind.__mro__ for member in vars(owner).values())
    return any(hasattr(kind, name) for name in markers) or any(isinstance(m, published) for m in members)


def _shape(hint: Any) -> _Shape:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _annotated(_shape(arguments[0]), arguments[1:])
    if hint == TypeSig:
        return _Shape({"type": "string"}, type_text)
    if origin in (Union, UnionType):
        return _union([_shape(option) for option in arguments], NoneType in arguments)
    if origin is Literal:
        return _Shape({"enum": list(arguments)})
    if origin is not None and issubclass(origin, Mapping):
        return _mapping(_shape(arguments[1]))
    if origin is not None and issubclass(origin, Iterable):
        schema, each, classes, _ = _shape(arguments[0])
        return _array(
            {"type": "array", "items": schema}, iter if each is None else partial(map, each), classes
        )
    if hint in _PRIMITIVES:
        return _Shape({"type": _PRIMITIVES[hint]})
    if hint is Token:
        return _Shape(_HEX, "{:#010x}".format)
    if issubclass(hint, Enum):
        return _Shape({"enum": [member.value for member in hint]})
    if _is_record(hint):
        return _Shape({"$ref": f"#/$defs/{hint.__name__}"}, plain, (hint,))
    return _Shape({"type": "string"}, str)


def _union(options: list[_Shape], is_optional: bool) -> _Shape:
    converters = {option.convert for option in options if option.schema.get("type") != "null"}
    if len(converters) > 1:
        raise TypeError("the members of a union must all be primitives, or all be records")
    each = converters.pop()
    convert = (lambda value: None if value is None else each(value)) if each and is_optional else each
    classes = tuple(kind for option in options for kind in option.classes)
    return _Shape({"anyOf": [option.schema for option in options]}, convert, classes)


def _mapping(item: _Shape) -> _Shape:
    each = item.convert
    convert = dict if each is None else lambda values: {key: each(values[key]) for key in values}
    return _Shape({"type": "object", "additionalProperties": item.schema}, convert, item.classes)


def _array(
    schema: Mapping[str, Any], stream: Callable[[Any], Iterator[object]], classes: tuple[type, ...]
) -> _Shape:
    return _Shape(schema, lambda values: list(stream(values)), classes, stream)


def _annotated(shape: _Shape, marks: tuple[object, ...]) -> _Shape:
    if ADDRESS in marks:
        return _Shape(_HEX, hex)
    if RECURRING in marks and shape.convert:
        return shape._replace(convert=lru_cache(1 << 14)(shape.convert))
    if NESTED in marks and (stream := shape.stream):
        return _array(shape.schema, lambda trees: stream(_flattened(trees)), shape.classes)
    return shape


def _flattened(trees: Iterable[Any]) -> Iterator[object]:
    for tree in trees:
        yield tree
        yield from _flattened(tree.children)


def plain(value: Any) -> dict[str, object]:
    """Return a record as the dictionary that JSON has."""
    return {
        name: getattr(value, name) if shape.convert is None else shape.convert(getattr(value, name))
        for name, shape in _members(value.__class__).items()
    }


def document_fields(answer: Document) -> Iterator[tuple[str, object]]:
    """Yield the fields of an answer's JSON. An array is an iterator, so that it is never held whole."""
    yield from (("schema", SCHEMA), ("command", answer.command))
    for name, shape in _members(answer.__class__).items():
        value, convert = getattr(answer, name), shape.stream or shape.convert
        yield name, convert(value) if convert else value


def json_schema(answer: type[Document]) -> dict[str, object]:
    """Return the JSON Schema of the documents that answers of this type give."""
    records: dict[type, dict[str, Any]] = {}
    pending: list[type] = [answer]
    while pending:
        if (kind := pending.pop()) not in records:
            shapes = _members(kind)
            properties = {name: shape.schema for name, shape in shapes.items()}
            if kind is answer:
                properties = {"schema": {"const": SCHEMA}, "command": {"const": answer.command}, **properties}
            records[kind] = {"type": "object", "properties": properties, "required": list(properties)}
            pending += (each for shape in shapes.values() for each in shape.classes)
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": f"ilfate {answer.command}"}
    top, definitions = records.pop(answer), {kind.__name__: schema for kind, schema in records.items()}
    if len(definitions) < len(records):
        raise TypeError(f"two records of {answer.__name__} have one name")
    return {**head, **top, "$defs": dict(sorted(definitions.items()))}
