"""Virtual calls and instantiations. In the sample, `Make` only creates objects and `Use` only calls them."""

import shutil
from pathlib import Path

import pytest

import ilfate

CALLS = {
    "Pigeon::Send": ("ISender::Send", "Plain"),
    "Wire::*Send": ("ISender::Send", "Plain"),
    "Owl::Send": ("ISender::Send", "Plain"),
    "Flare::Send": ("ISender::Send", "Plain"),
    "Mount::Send": ("ISender::Send", "Plain"),
    "Words::Next": ("ISource<object>::Next", "Variant"),
    "Uris::*Next": ("ISource<object>::Next", "Variant"),
    "Crate::*Put": ("IStore<string>::Put", "Shared"),
    "Abacus::*Put": ("IStore<int>::Put", "Unshared"),
    "IPolite::*Greet": ("IGreeter::Greet", "Default"),
    "Puppy::Legs": ("Animal::Legs", "Virtual"),
}
INSTANTIATIONS = {
    "Cell<int>::Set": {"compiled", "folded"},
    "Cell<uint>::Set": {"compiled", "folded"},
    "Cell<string>::Set": {"compiled"},
    "Cell<ValueTuple<int, string>>::Set": {"compiled"},
    "Cell<byte>::Pair<string>": {"compiled"},
    "Cell<long>::Get": {"inlined"},
}


@pytest.fixture(scope="module")
def dispatch(sdk_environment, spawn, tmp_path_factory):
    folder = shutil.copytree(
        Path(__file__).parent.parent / "fixtures/dispatch", tmp_path_factory.mktemp("d") / "d"
    )
    done = spawn(
        "publish", "--", "-r", "linux-x64", "--disable-build-servers", cwd=folder, env=sdk_environment
    )
    assert done.status == 0, done.out
    return folder


@pytest.mark.parametrize("method", CALLS)
def test_the_call_is_where_the_interface_is_called(dispatch, method):
    step = ilfate.explain(ilfate.open_build(dispatch), f"Dispatch.{method}").paths[0][-1]
    slot, caller = CALLS[method]
    assert step.also.startswith(f"Dispatch.{slot} is called in Dispatch.Use::{caller}(")
    assert f" {caller}(" in (dispatch / "Program.cs").read_text().splitlines()[step.also_line - 1]


@pytest.mark.parametrize("name", INSTANTIATIONS)
def test_an_instantiation_has_its_own_fate(dispatch, run, name):
    [method] = run("methods", dispatch, f"Dispatch.{name}", "--json").json["methods"]
    assert method["fate"] in INSTANTIATIONS[name]
    assert len(method["symbols"]) == (method["fate"] == "compiled")


@pytest.mark.parametrize(
    "name", ["Cell<long>::Set", "Cell<Uri>::Set", "Cell<byte>::Pair<int>", "Cell<lnog>::*"]
)
@pytest.mark.parametrize("fate", ["compiled", "trimmed"])
def test_an_instantiation_that_does_not_exist_meets_no_expectation(dispatch, run, name, fate):
    assert "instantiation" in run("methods", dispatch, f"Dispatch.{name}", "--expect", fate).refusal(3)


def test_a_method_that_one_instantiation_never_calls_is_trimmed_there(dispatch, run):
    methods = run("methods", dispatch, "Dispatch.Cell<long>::*", "--json").json["methods"]
    assert {each["name"]: each["fate"] for each in methods}["Set"] == "trimmed"


@pytest.mark.parametrize(
    "name", ["Dispatch!*", "System.Private.CoreLib!*", "System.Text::*", "System.String::*"]
)
def test_why_and_size_give_one_size(dispatch, run, name):
    assert (
        run("why", dispatch, name, "--json").json["size"]
        == run("size", dispatch, name, "--json").json["total"]
    )
