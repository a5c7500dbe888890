"""Write docs/reference.md from the result types and their docstrings: `python -m tests.reference`."""

import ast
import inspect
import json
import sys
from functools import cache
from itertools import pairwise

from ilfate.render.shapes import _members
from tests.conftest import ROOT
from tests.test_schemas import ANSWERS

PAGE = ROOT / "docs/reference.md"
_OPENING = """\
<!-- tests/reference.py writes this page from the result types. Change their docstrings instead. -->
# JSON reference

These are the fields that each command prints with `--json`. Every document also has `"schema": 1` and its
`command`. A value that is unknown, or does not apply, is null. Sizes are bytes. [Output and JSON](output.md)
has the rules that all commands share, and [`schemas/`](schemas) has the same fields as JSON Schema.

These fields recur, and are explained only here:

| Field | Meaning |
|---|---|
| `assembly`, `token`, `type`, `name`, `signature` | in a record about a method: its metadata names |
| `type_arguments`, `method_arguments` | the instantiation of its type, and its own |
| `file`, `line` | a place in the source, from the PDB |
| `il_offset` | a place in a method's IL |
| `address` | a virtual address as linked, before the loader moves it |
| `fate` | [what the compiler did](fates.md) with a method |
| `tier` | [how far the JIT optimised](jit.md) it |
| `compilations`, `time_ms` | how often the JIT ran, and the milliseconds that it took |
"""


@cache
def _classes(module):
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)}


def _source(kind):
    return _classes(kind.__module__).get(kind.__name__) if kind.__module__.startswith("ilfate") else None


def _meanings(kind):
    """Python does not keep the docstring of a field, so they come from the source."""
    found = {}
    for node in filter(None, map(_source, reversed(kind.__mro__))):
        for member, after in pairwise([*node.body, None]):
            if isinstance(member, ast.FunctionDef) and ast.get_docstring(member):
                found[member.name] = ast.get_docstring(member)
            elif isinstance(member, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[member.target.id] = ast.literal_eval(after.value)
    return found


def _prose(text):
    return " ".join((text or "").split()).replace("None", "null").replace("|", "\\|")


def _records(answers):
    """Return every record that the answers can hold, each with a title that no other has."""
    found, pending = {}, list(answers)
    while pending:
        for shape in _members(pending.pop()).values():
            pending += (kind for kind in shape.classes if kind not in found)
            found |= dict.fromkeys(shape.classes)
    names = [kind.__name__ for kind in found]
    titles = {
        kind: kind.__name__ + f" of {_package(kind)}" * (names.count(kind.__name__) > 1) for kind in found
    }
    assert len(set(titles.values())) == len(titles)
    return dict(sorted(titles.items(), key=lambda item: item[1]))


def _package(kind):
    return kind.__module__.removeprefix("ilfate.").removeprefix("queries.").split(".")[0]


def _link(title):
    return f"[{title}](#{title.lower().replace(' ', '-')})"


def _type(schema, titles):
    match schema:
        case {"$ref": target}:
            return _link(titles[target.rpartition("/")[2]])
        case {"anyOf": options}:
            return " or ".join(_type(option, titles) for option in options)
        case {"enum": values}:
            return ", ".join(f"`{json.dumps(value)}`" for value in values)
        case {"items": item} | {"additionalProperties": item}:
            inner = f"({_type(item, titles)})" if item.keys() & {"anyOf", "enum"} else _type(item, titles)
            return f"{'list of' if 'items' in schema else 'map of names to'} {inner}"
    return "hex string" if "pattern" in schema else schema["type"]


def _fields(kind, titles):
    if about := _prose(ast.get_docstring(_source(kind))):
        yield from (about, "")
    yield from ("| Field | Type | Meaning |", "|---|---|---|")
    meanings = _meanings(kind)
    for name, shape in _members(kind).items():
        written = _type(shape.schema, {each.__name__: titles[each] for each in shape.classes})
        yield f"| `{name}` | {written} | {_prose(meanings.get(name))} |"
    yield ""


def reference():
    answers = sorted(ANSWERS.values(), key=lambda kind: (kind.command, kind.__name__))
    titles, commands = _records(answers), list(dict.fromkeys(kind.command for kind in answers))
    lines = [_OPENING, ", ".join(_link(f"ilfate {command}") for command in commands), ""]
    for command in commands:
        forms = [kind for kind in answers if kind.command == command]
        lines += [f"## ilfate {command}", ""]
        for kind in forms:
            lines += [f"### The form {kind.__name__}", ""] * (len(forms) > 1)
            lines += _fields(kind, titles)
    lines += ["## Records", ""]
    for kind, title in titles.items():
        lines += [f"### {title}", "", *_fields(kind, titles)]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8", newline="\n")
