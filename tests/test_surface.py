"""What is promised to users: the library's names that the docs show, commands, flags and JSON fields.

`surface.txt` lists them, and nothing may leave it. ILFATE_UPDATE_SURFACE=1 adds new flags and JSON fields.
The library's lines are added by editing the file:

    Type.member      an attribute
    function(2)      it takes two arguments by position
    function(name=)  it takes that keyword
    Enum=value       a member has that value
"""

import inspect
import os
import re
from operator import attrgetter
from pathlib import Path

import ilfate
import ilfate.demo
from ilfate.cli.main import COMMANDS, command_parser
from tests.conftest import ROOT

PINNED = Path(__file__).with_name("surface.txt")
DEMO = Path(ilfate.demo.__file__).parent
LIBRARY = re.findall(r"^library (.*)", PINNED.read_text("utf-8"), re.MULTILINE)


def has_member(kind, name):
    """Return whether instances have the attribute: as a class's, as a field, or set by the constructor."""
    constructor = getattr(kind.__init__, "__code__", None)
    return (
        hasattr(kind, name)
        or any(name in inspect.get_annotations(base) for base in kind.__mro__)
        or (constructor is not None and name in constructor.co_names)
    )


def is_kept(promise):
    if call := re.fullmatch(r"(.+)\((?:(\d)|(\w+)=)\)", promise):
        path, count, keyword = call.groups()
        signature = inspect.signature(attrgetter(path)(ilfate))
        if keyword:
            return keyword in signature.parameters
        return bool(signature.bind_partial(*range(int(count) + ("self" in signature.parameters))))
    if "=" in promise:
        name, value = promise.split("=")
        return value in [member.value for member in getattr(ilfate, name)]
    name, _, member = promise.partition(".")
    return has_member(getattr(ilfate, name), member) if member else hasattr(ilfate, name)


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
    assert [promise for promise in LIBRARY if not is_kept(promise)] == []


def test_the_docs_show_every_pinned_name():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    shown = {word for page in pages for word in re.findall(r"\w+", page.read_text("utf-8"))}
    pinned = {word for promise in LIBRARY for word in re.findall(r"[A-Za-z_]\w*", promise)}
    assert sorted(pinned - shown) == []
    assert sorted(set(ilfate.__all__) - set(LIBRARY)) == []


def test_commands_and_flags():
    assert_pinned("command", command_surface())


def test_json_of_builds(run, fates):
    till = DEMO / "till.zip"
    commands = [
        ["methods", fates],
        ["methods", till],
        ["show", till, "Till.Receipt::Print"],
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
