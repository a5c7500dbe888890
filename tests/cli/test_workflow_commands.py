"""No name from the input becomes a command to a CI service, a mention or a link."""

import json
import random
import re

import pytest
from markdown_it import MarkdownIt

from ilfate import publish_targets
from ilfate.base.text import inert
from ilfate.cli.console import say
from ilfate.render.document import Paragraph
from ilfate.render.markdown import markdown_lines
from tests.conftest import ROOT


def commands(output):
    """The rules of GitHub's runner (ActionCommand.cs) and of Azure's agent (Command.cs)."""
    lines = re.split(r"\r\n|\r|\n", output)
    return [line for line in lines if line.lstrip().startswith("::") or "##[" in line or "##vso[" in line]


@pytest.fixture(scope="module")
def assembly(tmp_path_factory):
    """A real assembly whose namespace and methods are renamed in place."""
    data = (ROOT / "tests/fixtures/names/built/Names.dll").read_bytes()
    for old, new in {
        b"Geometry.Flat": b"::error::Flat",
        b"SaveAsync": b"##vso[a]x",
        b"Length": b"##[a]x",
    }.items():
        assert old in data
        data = data.replace(old, new)
    path = tmp_path_factory.mktemp("renamed") / "Names.dll"
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("form", ["text", "markdown", "csv", "json"])
@pytest.mark.parametrize("words", ["methods", "size --by method", "show *::* -n 0", "calls --dead"])
def test_no_output_holds_a_command(run, assembly, words, form):
    command, *rest = words.split()
    result = run(command, assembly, *rest, "--format", form)
    assert result.status == 0, result.err
    assert commands(result.out + result.err) == []
    assert "error::Flat" in result.out or command == "calls"


def test_json_keeps_the_names(run, assembly):
    assert {"##vso[a]x", "##[a]x"} <= {
        row["name"] for row in run("methods", assembly, "--json").json["methods"]
    }


def test_nor_does_a_message(run, assembly, capfd):
    failed = run("methods", assembly, "Area", "--expect", "inlined")
    assert (failed.status, "error::Flat" in failed.err, commands(failed.err)) == (1, True, [])
    say("a\n::error::b")
    assert commands(capfd.readouterr().err) == []


def test_any_text_is_made_inert_and_ordinary_text_is_not_touched():
    generator = random.Random(22)
    for _ in range(3000):
        text = "".join(generator.choices([*":#[\n \xa0\u3000a\\", "::", "##", "vso["], k=12))
        assert commands(inert(text)) == []
        assert json.loads(inert(json.dumps(text))) == text
    for text in ("Ns.Type::Name(int[])\n### Heading\n  a::b", publish_targets()):
        assert inert(text) == text


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_a_completion_script_is_not_touched(run, shell):
    assert not re.search(r"\\u00(3a|23)", run("completion", shell).out)


def test_markdown_mentions_and_links_nobody():
    text = "`@team/a_b@c` fixes #12, (https://host.invalid/a) WWW.host.invalid _@x_ Closure@12"
    [_, inline, _] = MarkdownIt().parse("\n".join(markdown_lines([Paragraph(text)])))
    assert "".join(child.content for child in inline.children) == text
    prose = "".join(child.content for child in inline.children if child.type != "code_inline")
    assert prose.split() == ["``", "fixes", ",", "()", "_", "Closure@12"]
