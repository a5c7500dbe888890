import shutil
from pathlib import Path

import pytest

from ilfate.calls.graph import CallGraph

FIXTURES = Path(__file__).parent.parent / "fixtures" / "calls"
BUILT = FIXTURES / "built"
RULES, TOOLKIT = BUILT / "Rules.dll", BUILT / "Toolkit.dll"


def label(method):
    return f"{method.type}::{method.name}"


def site_targets(graph):
    """Return the targets of every `Case.Site`, as the programs print them."""

    def printer(target):
        # The compiler writes a bridge where C# and the runtime would pick different implementations.
        calls = graph.sites_in(target) or ()
        return calls[0].callee if len(calls) == 1 and calls[0].callee.name == "M" else target

    return {
        (site.caller.type.partition(".")[0], f"{target.type.partition('.')[2]}::{target.name}")
        for site in graph.sites
        if site.caller.name == "Site"
        for target in map(printer, site.targets)
        if target.assembly == site.caller.assembly
    }


def printed_targets(text):
    return {tuple(line.split("\t")) for line in text.splitlines()}


@pytest.fixture(autouse=True)
def no_dotnet(monkeypatch, tmp_path):
    """No framework is installed, unless a test asks for `sdk`."""
    monkeypatch.setenv("DOTNET_ROOT", str(tmp_path / "no-dotnet"))


@pytest.fixture(params=["missing", "outside", "analysed"])
def analyse(request):
    """Build a graph in each of the three ways in which the framework can take part."""
    if request.param != "missing":
        request.getfixturevalue("sdk")
    return lambda path: CallGraph.build(path, framework=request.param == "analysed")


@pytest.fixture
def copy(tmp_path):
    """A copy of the built fixture that a test may damage."""
    return shutil.copytree(BUILT, tmp_path / "built")
