"""The published JSON Schemas. ILFATE_UPDATE_GOLDEN=1 writes them anew."""

import importlib
import json
import os
import pkgutil

import jsonschema
import pytest

import ilfate
from ilfate.base.answers import Document
from ilfate.render.shapes import json_schema
from tests.conftest import ROOT

for module in pkgutil.walk_packages(ilfate.__path__, "ilfate."):
    if module.name.startswith(("ilfate.queries", "ilfate.render")):
        importlib.import_module(module.name)


def descendants(kind):
    return [each for child in kind.__subclasses__() for each in (child, *descendants(child))]


ANSWERS = {kind.__name__: kind for kind in descendants(Document) if "command" in vars(kind)}


def schema_of(command):
    """A command that answers several questions has a choice of schemas."""
    schemas = [json_schema(kind) for _, kind in sorted(ANSWERS.items()) if kind.command == command]
    if len(schemas) == 1:
        return schemas[0]
    head = {key: schema.pop(key) for schema in schemas for key in ("$schema", "title")}
    pairs = [pair for schema in schemas for pair in schema.pop("$defs").items()]
    definitions = dict(pairs)
    assert [name for name, record in pairs if definitions[name] != record] == []
    return {**head, "anyOf": schemas, "$defs": definitions}


@pytest.mark.parametrize("command", sorted({kind.command for kind in ANSWERS.values()}))
def test_the_published_schema_is_current_and_fits_real_output(command):
    path, schema = ROOT / f"docs/schemas/{command}.schema.json", schema_of(command)
    if os.environ.get("ILFATE_UPDATE_GOLDEN"):
        path.write_text(json.dumps(schema, indent=1) + "\n", "utf-8")
    assert json.loads(path.read_text("utf-8")) == schema
    for golden in ROOT.glob(f"tests/golden/{command}*.json"):
        jsonschema.validate(json.loads(golden.read_text("utf-8")), schema)
