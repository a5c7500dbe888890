"""Reading files and archives, and writing output whole or not at all."""

import io
import random
import zipfile

import numpy as np
import pytest

from ilfate import InputError
from ilfate.base.arrays import Ranges
from ilfate.base.buffer import Buffer
from ilfate.base.files import DiskFile
from ilfate.base.output import atomic_output, protecting_inputs
from ilfate.base.zips import zip_members
from tests.fuzzing import fuzz


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_in_the_usual_encodings(tmp_path, encoding):
    (tmp_path / "f").write_bytes("größe".encode(encoding))
    assert DiskFile(tmp_path / "f").text() == "größe"


def test_a_window_cannot_see_past_itself():
    window = Buffer(b"abc\0def\0", "f").window(4, 3, "part")
    assert (window.read(0, 3, "all"), window.find(b"\0"), window.find(b"e")) == (b"def", None, 1)
    for read in (
        lambda: window.cstring(0, "x"),
        lambda: window.uint(2, 2, "x"),
        lambda: window.read(-1, 1, "x"),
    ):
        with pytest.raises(InputError, match="f: damaged"):
            read()


@pytest.mark.parametrize("seed", range(10))
def test_address_lookup_equals_a_scan(seed):
    generator = random.Random(seed)
    starts = generator.sample(range(0, 400, 8), 20)
    sizes = [generator.randint(1, 8) for _ in starts]
    ranges = Ranges(np.array(starts), np.array(sizes))
    for address in range(-2, 410):
        assert ranges.find(address) == next(
            (n for n, s in enumerate(starts) if 0 <= address - s < sizes[n]), None
        )


def test_a_zip_bomb_is_refused_before_it_is_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("App.mstat", bytes(40 << 20))
    with pytest.raises(InputError, match="far more than a real build"):
        zip_members(DiskFile(tmp_path / "bomb.zip"))


def test_a_damaged_zip(tmp_path):
    packed, paths = io.BytesIO(), (tmp_path / f"{n}.zip" for n in range(1 << 30))
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/one.txt", "one " * 50)
        archive.writestr("two.txt", "two")

    def read(data):
        (path := next(paths)).write_bytes(data)
        for member in zip_members(DiskFile(path)):
            member.text()

    fuzz(packed.getvalue(), read, rounds=300)


def test_an_interrupted_write_leaves_the_old_file_alone(tmp_path):
    (target := tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_output(target) as stream:
        stream.write(b"new")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out", "old")]


def test_an_input_is_not_overwritten_under_another_name(tmp_path):
    (tmp_path / "in").write_text("precious")
    (tmp_path / "link").symlink_to(tmp_path / "in")
    with protecting_inputs():
        DiskFile(tmp_path / "in")
        with pytest.raises(InputError, match="one of the inputs"), atomic_output(tmp_path / "link"):
            pass
    assert (tmp_path / "in").read_text() == "precious"
