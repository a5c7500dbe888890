"""An answer is the same with the cache, without it, and from an archive; and it is never stale."""

import os
import shutil
import subprocess
import sys
import time

import pytest

import ilfate
from tests.commands import USES, workspace
from tests.truth import copy_build

BUILDS = {
    "fates/App",
    "plugins",
    "till.zip",
    *(f"fates-net10{end}" for end in ("", "-v2", "-notrace", "-r2r")),
}
ON_BUILDS = {name: line for name, line in USES.items() if BUILDS & set(line)}
ON_BUILDS["report"] = ["report", "fates-net10-v2", "--baseline", "fates-net10", "-o", "-"]


@pytest.fixture(scope="module")
def inputs(bundled, tmp_path_factory):
    return workspace(bundled, tmp_path_factory.mktemp("same") / "inputs")


@pytest.fixture
def tables(tmp_path, monkeypatch, bare_machine):
    monkeypatch.setenv("ILFATE_CACHE", str(tmp_path / "cache"))
    return lambda: sorted(path.name for path in tmp_path.glob("cache/tables/*"))


def without_places(value):
    """An archive lies elsewhere, and has other names for its files."""
    if isinstance(value, dict):
        return {key: without_places(item) for key, item in value.items() if key not in ("location", "files")}
    return list(map(without_places, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("name", ON_BUILDS)
def test_with_the_cache_and_without(run, inputs, tables, monkeypatch, name):
    monkeypatch.chdir(inputs)
    forms = [ON_BUILDS[name], [*ON_BUILDS[name], "--json"]][: 1 if name == "report" else 2]
    first = [run(*form) for form in forms]
    stored = tables()
    assert stored
    assert [run(*form) for form in forms] == first
    assert tables() == stored
    monkeypatch.setenv("ILFATE_CACHE", "off")
    assert [run(*form) for form in forms] == first


def test_whatever_was_asked_before(run, inputs, tables, monkeypatch):
    monkeypatch.chdir(inputs)
    lines = [line for line in ON_BUILDS.values() if line[1] == "fates-net10"]
    after_others = [run(*line) for line in [*lines, *reversed(lines)]]
    monkeypatch.setenv("ILFATE_CACHE", "off")
    alone = [run(*line) for line in lines]
    assert after_others == [*alone, *reversed(alone)]


@pytest.mark.parametrize("name", [name for name in ON_BUILDS if name != "report"])
def test_from_an_archive(run, inputs, bare_machine, monkeypatch, name):
    monkeypatch.chdir(inputs)
    packed = [f"{word}.packed.zip" if word in BUILDS else word for word in ON_BUILDS[name]]
    for word, archive in zip(ON_BUILDS[name], packed, strict=True):
        if word != archive and not os.path.exists(archive):  # noqa: PTH110
            assert run("pack", word, "-o", archive).status == 0
    ours, theirs = run(*ON_BUILDS[name], "--json"), run(*packed, "--json")
    assert (theirs.status, without_places(theirs.json)) == (ours.status, without_places(ours.json))


@pytest.mark.parametrize("pause", [0, 0.1], ids=["at once", "later"])
def test_a_file_that_is_rewritten_with_its_size_and_time_is_read_again(fates, tmp_path, tables, pause):
    mstat = shutil.copy(next(fates.rglob("*.mstat")), tmp_path / "Fates.mstat")
    time.sleep(pause)

    def types():
        return {row.name for row in ilfate.measure_size(ilfate.open_build(mstat), by="type").rows}

    assert "Fates.Circle" in types()
    before = mstat.stat()
    with mstat.open("r+b") as file:
        data = file.read().replace(b"Circle", b"Sphere")
        file.seek(0)
        file.write(data)
    os.utime(mstat, ns=(before.st_atime_ns, before.st_mtime_ns))
    time.sleep(pause)
    assert {"Fates.Circle", "Fates.Sphere"} & types() == {"Fates.Sphere"}


def test_a_log_that_turns_up_later_is_used(fates, tmp_path, tables):
    folder = copy_build(fates, tmp_path / "build", ["*.dgml.xml"])
    assert ilfate.list_methods(ilfate.open_build(folder), "Plain.Inlined").fate_counts == {"absent": 1}
    for log in fates.rglob("*.dgml.xml"):
        shutil.copy2(log, folder / log.relative_to(fates))
    assert ilfate.list_methods(ilfate.open_build(folder), "Plain.Inlined").fate_counts == {
        "optimized_away": 1
    }


def start(fates):
    command = [sys.executable, "-m", "ilfate", "methods", fates, "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def test_two_processes_at_once_and_one_that_is_killed(fates, tables, monkeypatch):
    with start(fates) as victim:
        while not tables() and victim.poll() is None:
            time.sleep(0.001)
        victim.kill()
    answers = [each.communicate()[0] for each in [start(fates), start(fates)]]
    answers.append(start(fates).communicate()[0])
    monkeypatch.setenv("ILFATE_CACHE", "off")
    assert answers == [start(fates).communicate()[0]] * 3
    assert b'"inlined"' in answers[0]


def test_each_answer_has_its_own_warnings(fates, tmp_path, tables):
    folder = copy_build(fates, tmp_path / "build", ["*.dgml.xml"])
    for _ in range(2):
        with ilfate.open_build(folder) as build:
            answers = [ask(build) for ask in (ilfate.list_methods, ilfate.measure_size, ilfate.list_methods)]
        assert [any("scan log" in text for text in each.warnings) for each in answers] == [True, False, True]
