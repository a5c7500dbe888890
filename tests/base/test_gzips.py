"""Packed logs. The blocks here are made with the standard library, from the layout in RFC 1952."""

import gzip
import random
import struct
import zlib

import pytest

from ilfate.base.errors import ChangedError, InputError
from ilfate.base.files import DiskFile
from ilfate.base.gzips import unpacked
from tests.fuzzing import fuzz

TEXT = "".join(f'<Node Id="{number}" />\n' for number in range(3000)).encode()


def in_blocks(data, size=1000):
    members = []
    for block in (data[start : start + size] for start in range(0, len(data), size)):
        body = zlib.compress(block, 1, -zlib.MAX_WBITS) + struct.pack("<II", zlib.crc32(block), len(block))
        extra = b"IL" + struct.pack("<HII", 8, 24 + len(body), len(block))
        members.append(b"\x1f\x8b\x08\x04\0\0\0\0\0\xff" + struct.pack("<H", len(extra)) + extra + body)
    return b"".join(members)


FORMS = {
    "blocks": in_blocks(TEXT),
    "plain": gzip.compress(TEXT, mtime=0),
    "joined": in_blocks(TEXT[:5000]) + gzip.compress(TEXT[5000:], mtime=0),
}


@pytest.fixture
def opened(tmp_path):
    def write(data):
        (path := tmp_path / "App.xml.gz").write_bytes(data)
        return unpacked(DiskFile(path))

    return write


@pytest.mark.parametrize("form", FORMS)
def test_any_part_reads_as_gunzip_gives_it(opened, form):
    assert gzip.decompress(FORMS[form]) == TEXT
    file, generator = opened(FORMS[form]), random.Random(0)
    assert (file.name, file.size) == ("App.xml", len(TEXT))
    for start in (0, 999, 1000, len(TEXT), *generator.sample(range(len(TEXT)), 100)):
        for size in (0, 1, 1000, generator.randrange(5000)):
            assert file.buffer.peek(start, size) == TEXT[start : start + size]
    assert bytes(file.buffer.view) == TEXT


def test_only_the_blocks_that_are_asked_for_are_unpacked(opened):
    file = opened(FORMS["blocks"][:-8] + bytes(8))
    assert file.buffer.peek(0, 9000) == TEXT[:9000]
    with pytest.raises(InputError, match=r"App\.xml\.gz: damaged"):
        file.buffer.digest()


@pytest.mark.parametrize("data", [b"", TEXT, FORMS["blocks"][:-3], FORMS["plain"][:-3]], ids=len)
def test_what_is_not_a_whole_gzip_file_is_refused(opened, data):
    with pytest.raises(InputError, match=r"App\.xml\.gz: damaged"):
        opened(data).buffer.digest()


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: in_blocks(data, 1 << 20)])
def test_a_bomb_is_refused(opened, pack):
    with pytest.raises(InputError, match="far more"):
        len(opened(pack(bytes(20 << 20))).buffer)


def test_a_change_is_noticed(opened):
    buffer = opened(FORMS["blocks"]).buffer
    opened(FORMS["plain"])
    with pytest.raises(ChangedError):
        buffer.digest()


@pytest.mark.parametrize("form", FORMS)
def test_fuzz(opened, form):
    def read(data):
        # A cut between two members leaves a sound file, which the log's own reader finds to have no end.
        assert TEXT.startswith(opened(data).buffer.view)

    fuzz(FORMS[form], read, rounds=100)
