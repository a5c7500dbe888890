"""Runtime async of .NET 11. Expected values are from `samples/awaits`, its markers and its JIT's trace."""

import pytest

import ilfate


@pytest.fixture(scope="module")
def awaits(corpus):
    return corpus("awaits-net11")


def test_a_method_owns_its_variant_thunk_and_stub(awaits, sdk):
    index = ilfate.open_build(awaits).index
    reads = index.select("Read")
    assert [each.fate for each in reads] == ["compiled"] * 2
    for method in reads:
        assert {"async_variant", "resume_stub"} <= {symbol.role for symbol in method.symbols}
    assert len({symbol.address for method in reads for symbol in method.symbols if symbol.role}) >= 4


def test_why_passes_through_an_async_caller(awaits, sdk):
    [path] = ilfate.explain(ilfate.open_build(awaits), "Inner").paths[:1]
    assert [step.name.rpartition("::")[2].partition("(")[0] for step in path][-2:] == ["Outer", "Inner"]


def test_ready_to_run_has_both_bodies(corpus):
    for method in ilfate.open_build(corpus("awaits-net11-r2r")).index.select("Read"):
        assert sorted(symbol.role for symbol in method.symbols) == ["async_thunk", "async_variant"]


def test_every_async_body_of_a_web_api_has_its_owner(corpus, sdk):
    build = ilfate.open_build(corpus("shop-net11"), framework=True)
    bodies = [name for name in build.bodies.names if name and "<AsyncCallable>" in name]
    owned = {symbol.name for method in build.index.methods for symbol in method.symbols}
    assert len(bodies) > 500
    assert [name for name in bodies if name not in owned] == []


def test_an_upgrade_is_not_blamed_on_the_user_s_code(corpus):
    """The source is the same. .NET 11 moved ConcurrentDictionary, which the store uses, into CoreLib."""
    old, new = (ilfate.open_build(corpus(name)) for name in ("shop-net10", "shop-net11"))
    diff = ilfate.diff_builds(old, new, "*::ProcessRequests", by="method")
    assert [row.change for row in diff.rows if row.name.endswith("[async variant]")] == ["grown"]
    causes = ilfate.diff_builds(old, new).causes
    assert sum(each.delta for each in causes if each.name.startswith("MemoryOrderStore")) < 1024
