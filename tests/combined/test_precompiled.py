"""`jit --build`, on a real ReadyToRun program."""

import json
import os
import shutil

import pytest

pytestmark = pytest.mark.usefixtures("sdk")


@pytest.fixture
def publish(corpus):
    return next(corpus("fates-net10-r2r").glob("App/bin/**/publish"))


@pytest.fixture
def explain(spawn, tmp_path):
    def call(build, program, **variables):
        report = tmp_path / "report.json"
        result = spawn("jit", "--build", build, "-o", report, "--", program, env={**os.environ, **variables})
        assert result.status == 0, result.err
        return json.loads(report.read_text())["compilations"]

    return call


def causes(rows, **wanted):
    return {(row["precompiled"], row["cause"]) for row in rows if row.items() >= wanted.items()}


def test_what_is_left_to_the_jit(explain, publish):
    rows = explain(publish, publish / "Fates")
    assert causes(rows, type="dynamicClass") == {("missing", "dynamic_method")}
    # The framework's generic code over the program's state machine can be compiled into neither.
    assert causes(rows, name="GetStateMachineBox") == {("missing", "generic_instantiation")}
    assert not causes(rows, name="Main")


def test_code_that_was_there_and_not_used(explain, publish):
    """The runtime is the oracle: what it compiles only when told to ignore precompiled code was there."""
    normal = explain(publish, publish / "Fates")
    forced = explain(publish, publish / "Fates", DOTNET_ReadyToRun="0")
    own = [row for row in forced if row["assembly"].startswith("Fates")]
    assert not [row for row in normal if row["assembly"].startswith("Fates")]
    assert causes(own) == {("unused", "switched_off")}
    assert any(row["type_arguments"] for row in own)
    assert any(row["method_arguments"] for row in own)


def test_an_assembly_that_is_only_il(explain, publish, tmp_path):
    mixed = shutil.copytree(publish, tmp_path / "mixed")
    shutil.copy(publish.parent / "Fates.Lib.dll", mixed)
    assert causes(explain(mixed, mixed / "Fates"), assembly="Fates.Lib") == {("missing", "not_ready_to_run")}


def test_other_builds_are_refused(run, corpus, publish):
    trace = corpus("traces") / "sample-net10.nettrace"
    assert "no assembly of Fates was loaded" in run("jit", trace, "--build", publish).refusal()
    assert "not a ReadyToRun build" in run("jit", trace, "--build", corpus("fates-net10")).refusal()
