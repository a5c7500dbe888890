"""What is promised to users: public names, commands, flags and JSON fields.

`surface.txt` lists them. Nothing may leave it. To add what is new, run with ILFATE_UPDATE_SURFACE=1.
"""

import dataclasses
import enum
import inspect
import os
from pathlib import Path

import ilfate
import ilfate.demo
from ilfate.cli.main import COMMANDS, command_parser
from tests.conftest import ROOT

PINNED = Path(__file__).with_name("surface.txt")
DEMO = Path(ilfate.demo.__file__).parent
# The rest of these classes serves ilfate's own analyses.
ONLY = {"Build": {"name", "location", "rid", "files", "warnings", "index", "close"}}
MADE_BY_ILFATE = {"Build", "ManagedNativeIndex", "CallGraph"}


def parameters(prefix, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "" if parameter.kind is parameter.KEYWORD_ONLY else f"{position}:"
        if parameter.name != "self" and not parameter.name.startswith("_"):
            yield f"{prefix}({place}{parameter.name})"


def class_surface(name, value):
    if issubclass(value, enum.Enum):
        yield from (f"{name}.{member.name}={member.value}" for member in value)
        return
    own = {
        key: item
        for base in value.__mro__
        if base.__module__.startswith("ilfate")
        for key, item in vars(base).items()
    }
    fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    if (
        "__init__" in own
        and name not in MADE_BY_ILFATE
        and (not fields or value.__module__ == "ilfate.index.model")
    ):
        yield from parameters(name, value)
    for member in {*fields, *own}:
        if not member.startswith("_") and member in ONLY.get(name, [member]):
            yield f"{name}.{member}"
            if inspect.isroutine(method := getattr(value, member, None)) and callable(method):
                yield from parameters(f"{name}.{member}", method)


def library_surface():
    for name in ilfate.__all__:
        value = getattr(ilfate, name)
        yield name
        if callable(value):
            yield from class_surface(name, value) if inspect.isclass(value) else parameters(name, value)


def command_surface():
    for name in COMMANDS:
        for action in command_parser(name)._actions:
            for flag in action.option_strings or [action.metavar or action.dest]:
                yield f"ilfate {name} {flag}"
                yield from (f"ilfate {name} {flag} {choice}" for choice in action.choices or ())


def json_fields(path, value):
    if isinstance(value, list):
        for item in value:
            yield from json_fields(f"{path}[]", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from json_fields(f"{path}.{key}", item)


def assert_pinned(section, found):
    lines = set(PINNED.read_text("utf-8").splitlines())
    pinned, found = (
        {line for line in lines if line.startswith(section)},
        {f"{section} {item}" for item in found},
    )
    assert sorted(pinned - found) == [], "a promise was dropped"
    if os.environ.get("ILFATE_UPDATE_SURFACE"):
        PINNED.write_text("".join(f"{line}\n" for line in sorted(lines | found)), "utf-8")


def documents(run, commands):
    return {field for command in commands for field in json_fields(command[0], run(*command, "--json").json)}


def test_library():
    assert_pinned("library", library_surface())


def test_commands_and_flags():
    assert_pinned("command", command_surface())


def test_json_of_builds(run, fates):
    till = DEMO / "till.zip"
    commands = [
        ["methods", fates],
        [
            "show",
            till,
            "Till.Receipt::Print",
        ],
        ["show", till, "Till.Money::Times"],
        ["symbolicate", till, DEMO / "crash.txt"],
        ["size", till, "--budget", "max=9mb"],
        ["why", fates, "Fates.Circle::Area"],
        ["diff", till, fates, "--budget", "max=9mb"],
        ["calls", ROOT / "tests/fixtures/calls/built/Rules.dll", "--dead", "--why", "Main"],
    ]
    assert_pinned("json", documents(run, commands))


def test_json_of_traces(run, corpus, sdk, tmp_path):
    traces, plugins, recorded = corpus("traces"), corpus("plugins-net10"), tmp_path / "csv.nettrace"
    program = plugins / "bin/Release/net10.0/linux-x64/Plugins.dll"
    assert run("check", plugins, "--save", recorded, "--", "dotnet", program, "Csv").status == 1
    commands = [
        ["jit", traces / "shapes-net10.nettrace", "--callers", "--budget", "methods=9999"],
        ["inlining", traces / "shapes-net10.nettrace"],
        ["check", plugins, "--trace", recorded],
        ["methods", plugins, "--trace", recorded, "--unused"],
    ]
    assert_pinned("traced", documents(run, commands))
