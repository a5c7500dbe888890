"""An open build: closing it, files that change under it, progress and cancelling."""

import gc
import os
import shutil
import weakref

import pytest

import ilfate

QUESTIONS = {
    "methods": lambda build: ilfate.list_methods(build, "Circle.Area").fate_counts,
    "show": lambda build: ilfate.show_methods(build, "Circle.Area").matches[0].fate,
    "size": lambda build: ilfate.measure_size(build).total,
    "why": lambda build: ilfate.explain(build, "Circle.Area").paths,
    "diff": lambda build: ilfate.diff_builds(old=build, new=build).causes,
}


@pytest.mark.parametrize("ask", QUESTIONS.values(), ids=QUESTIONS)
def test_a_closed_or_changed_build_gives_no_answer(fates, tmp_path, ask):
    copy = shutil.copytree(fates, tmp_path / "copy")
    with ilfate.open_build(copy) as closed:
        ask(closed)
    with pytest.raises(ilfate.UsageError, match="closed"):
        ask(closed)

    build = ilfate.open_build(copy)
    ask(build)
    mstat = next(copy.rglob("*.mstat"))
    before = mstat.stat()
    shutil.copy(mstat, tmp_path / "twin").replace(mstat)
    os.utime(mstat, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ilfate.InputError, match="changed"):
        ask(build)


def test_closing_frees_the_tables_and_leaves_answers_usable(fates):
    with ilfate.open_build(fates) as build:
        index = weakref.ref(build.index)
    gc.collect()
    assert index() is None
    with pytest.raises(ilfate.UsageError, match="closed"):
        build.index.select("*")
    with ilfate.open_build(fates) as build:
        listing = ilfate.list_methods(build, "Plain.Inlined")
    assert [(method.probably, method.method.name) for method in listing.methods] == [("inlined", "Inlined")]


def test_work_can_be_cancelled_at_any_point_and_then_be_done(fates, monkeypatch):
    monkeypatch.setenv("ILFATE_CACHE", "off")
    told = []
    with ilfate.watching(told.append):
        ilfate.list_methods(ilfate.open_build(fates))
    assert told[-1] is None
    assert any("scan.dgml" in each.title and each.done == each.total for each in told if each)

    for point in range(sum(map(bool, told)) // 2):
        build, asked = ilfate.open_build(fates), iter(range(len(told)))
        with pytest.raises(ilfate.CancelledError), ilfate.watching(cancelled=lambda: next(asked) >= point):  # noqa: B023
            ilfate.list_methods(build)
        assert ilfate.list_methods(build, "Plain.Inlined").fate_counts == {"optimized_away": 1}
