"""Advice against real publishes."""

import shutil

import pytest

import ilfate
from ilfate.backends.sizes import sized_items
from ilfate.queries.size.advice import _REWRITES
from ilfate.queries.size.savings import Savings

# The bytes that a real publish with each property saved, with SDK 10.0.401 for linux-x64.
REAL = {
    "shop-net10": {
        "EventSourceSupport=false": 1_044_672,
        "StackTraceSupport=false": 720_992,
        "OptimizationPreference=Size": 248_192,
        "UseSystemResourceKeys=true": 12_288,
    },
    "ledger-net10": {
        "StackTraceSupport=false": 577_632,
        "OptimizationPreference=Size": 269_456,
        "UseSystemResourceKeys=true": 28_704,
    },
}
XML = "XmlResolverIsNetworkingEnabledByDefault=false"


def assert_close(advice, real):
    estimates = {each.property: each.estimate for each in advice}
    assert advice[0].property == max(real, key=real.get)
    assert {name: estimates[name] for name in real} == pytest.approx(real, rel=0.3, abs=30 << 10)


@pytest.mark.parametrize("entry", REAL)
def test_estimates_are_close_and_the_best_comes_first(corpus, entry):
    assert_close(ilfate.measure_size(ilfate.open_build(corpus(entry))).advice, REAL[entry])


@pytest.fixture
def publish(shared, sdk, spawn, tmp_path):
    def call(case):
        project = shutil.copytree(shared / "cases" / case, tmp_path / case)
        assert (
            spawn(
                "publish", "--no-record", "--", project, "-r", "linux-x64", "--disable-build-servers"
            ).status
            == 0
        )
        return project

    return call


@pytest.mark.thorough
def test_a_switch_is_credited_with_all_that_it_frees(publish):
    advice = ilfate.measure_size(ilfate.open_build(publish("size-advice-xml"))).advice
    assert_close(advice, {XML: 3_623_952, "OptimizationPreference=Size": 245_936})
    assert [each.line for each in advice if "XmlReader" in each.property] == [1]


def test_measuring_gives_the_real_savings_and_changes_nothing(publish, run):
    project = publish("size-advice-b")

    def files():
        return {path: path.stat().st_mtime_ns for path in project.rglob("*")}

    before, report = files(), run("size", project, "--measure", "--json").json
    real = {
        "StackTraceSupport=false": 209_024,
        "OptimizationPreference=Size": 61_408,
        "UseSystemResourceKeys=true": 4_096,
    }
    for field, tolerance in (("measured", {"rel": 0.01}), ("estimate", {"rel": 0.3, "abs": 30 << 10})):
        found = {each["property"]: each[field] for each in report["advice"] if each["property"] in real}
        assert found == pytest.approx(real, **tolerance)
    assert max(real.values()) < report["measured_together"] < 1.1 * sum(real.values())
    assert files() == before


def test_a_call_that_holds_much_is_pointed_at(corpus):
    build = ilfate.open_build(corpus("fates-net10-v2"))
    [advice] = [each for each in ilfate.measure_size(build).advice if "GeneratedRegex" in each.property]
    assert (advice.kind, advice.line) == ("code", 245)


def test_linq_over_classes_is_not_blamed(corpus):
    """Of shop's uses of LINQ, only `OrderBy(o => o.Id)` on line 10 has a value type."""
    build = ilfate.open_build(corpus("shop-net10"))
    [linq], items = [each for each in _REWRITES if "LINQ" in each.change], sized_items(build)
    found = Savings(build, items).without_calls(linq.callee, None, items.sizes < 0)
    assert (found.lines, found.position.line) == (1, 10)
