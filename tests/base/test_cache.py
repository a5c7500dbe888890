"""Stored tables: what comes back, and that nothing which happens to the folder costs more than time."""

import os
import random
import zlib

import numpy as np
import pytest
from msgspec import Struct

from ilfate.base import cache
from ilfate.base.arrays import NONE, Groups, Ints
from ilfate.base.stages import Stages, stored
from ilfate.base.texts import Lookup, Texts


class Sample(Struct):
    numbers: Ints
    names: Texts
    groups: Groups
    lookup: Lookup
    extra: dict[str, int | None]


class Owner:
    def __init__(self, key="files"):
        self.stages, self.made = Stages(lambda: key), 0

    @stored
    def table(self, count: int) -> Sample:
        self.made += 1
        self.stages.warn(f"made of {count}")
        numbers, names = np.arange(count) * 3, Texts.of([f"é{n}" for n in range(count)])
        return Sample(numbers[::-1], names, Groups(numbers % 2, 2), Lookup(names), {"unknown": None})


def check(owner, count):
    table = owner.table(count)
    assert table.numbers.tolist() == [3 * n for n in reversed(range(count))]
    assert list(table.names) == [f"é{n}" for n in range(count)]
    assert table.groups[1].tolist() == list(range(1, count, 2))
    assert table.lookup.find(["é0", "e"]).tolist() == [0 if count else NONE, NONE]
    assert table.extra == {"unknown": None}
    assert f"made of {count}" in owner.stages.notes.warnings
    return owner.made


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ILFATE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/tables"


@pytest.mark.parametrize("count", [0, 1, 128, 40_000])
def test_a_table_comes_back_with_its_warnings_only_for_the_same_files(folder, count):
    assert [check(Owner(key), count) for key in ("one", "one", "another")] == [1, 0, 1]


def test_another_version_makes_its_own_tables(folder, monkeypatch):
    check(Owner(), 5)
    monkeypatch.setattr(cache, "_code_stamps", lambda: ["newer"])
    assert check(Owner(), 5) == 1


@pytest.mark.parametrize("count", [50, 12_000])
def test_any_damage_is_noticed(folder, count):
    generator = random.Random(count)
    check(Owner(), count)
    (path,) = folder.iterdir()
    whole = path.read_bytes()
    for _ in range(12):
        at = generator.randrange(len(whole))
        flipped = whole[:at] + bytes([whole[at] ^ 1 << generator.randrange(8)]) + whole[at + 1 :]
        for damaged in (flipped, whole[:at], whole[1024:], whole + b"\0", bytes(len(whole))):
            path.write_bytes(damaged)
            assert check(Owner(), count) == 1


def test_a_table_under_another_name_is_not_taken(folder):
    check(Owner(), 5)
    (first,) = folder.iterdir()
    check(Owner(), 6)
    first.replace(next(path for path in folder.iterdir() if path != first))
    assert check(Owner(), 6) == 1


def test_the_tables_used_longest_ago_go_first(folder, monkeypatch):
    for count in (1000, 1001, 1002):
        check(Owner(), count)
    for path in folder.iterdir():
        os.utime(path, (1, 1))
    for count in (1000, 1002):
        check(Owner(), count)
    monkeypatch.setattr(cache, "LIMIT", cache.cache_status().size + 2000)
    monkeypatch.setattr(cache, "_rooms", {})
    check(Owner(), 1003)
    assert cache.cache_status().size <= cache.LIMIT
    assert [check(Owner(), count) for count in (1000, 1002, 1003, 1001)] == [0, 0, 0, 1]


def test_a_full_cache_is_not_listed_for_each_table(folder, monkeypatch):
    check(Owner(), 10)
    size = cache.cache_status().size
    for number in range(400):
        (folder / f"{number:032x}{cache._SUFFIXES[0]}").write_bytes(bytes(10 * size))
    listings, entries = [], cache._entries
    monkeypatch.setattr(cache, "LIMIT", cache.cache_status().size)
    monkeypatch.setattr(cache, "_rooms", {})
    monkeypatch.setattr(cache, "_entries", lambda path: listings.append(path) or entries(path))
    for count in range(11, 26):
        check(Owner(), count)
    assert len(listings) == 1
    assert cache.cache_status().size <= cache.LIMIT


def test_a_full_disk_leaves_nothing_behind(folder, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(cache._Checksum, "sealed", fail)
    assert [check(Owner(), 5) for _ in range(2)] == [1, 1]
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("setting", ["off", "OFF", "file/cache"])
def test_without_a_folder_nothing_is_stored(tmp_path, monkeypatch, setting):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ILFATE_CACHE", setting)
    (tmp_path / "file").touch()
    assert [check(Owner(), 5) for _ in range(2)] == [1, 1]
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.posix
def test_it_is_private_and_a_folder_that_others_can_write_is_not_trusted(folder):
    check(Owner(), 5)
    assert [path.stat().st_mode & 0o77 for path in (folder, *folder.iterdir())] == [0, 0]
    folder.chmod(0o777)
    assert check(Owner(), 5) == 1
    assert "not yours alone" in cache.cache_status().warnings[0]


def test_the_command_shows_it_and_clears_only_its_own_files(folder, run):
    check(Owner(), 5)
    size = next(folder.iterdir()).stat().st_size
    (folder / "notes.txt").touch()
    shown = run("cache", "--json").json
    assert (shown["folder"], shown["tables"], shown["size"]) == (str(folder), 1, size)
    assert run("cache", "clear", "--json").json["freed"] == size
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]
    assert "0 tables" in run("cache").out


def test_a_lookup_agrees_with_a_list():
    generator = random.Random(1)
    names = ["".join(generator.choices("ab\0é", k=generator.randrange(5))) for _ in range(300)]
    assert zlib.crc32(b"plumless") == zlib.crc32(b"buckeroo")
    held, asked = [*names[:100], "plumless"], [*names, "buckeroo", "plumless"]
    expected = [held.index(name) if name in held else NONE for name in asked]
    assert Lookup(Texts.of(held)).find(asked).tolist() == expected
