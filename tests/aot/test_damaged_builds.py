"""One file of a whole build is mutated, since the join trusts no file to agree with another."""

import pytest

import ilfate
from ilfate.render.shapes import plain
from tests.fuzzing import fuzz
from tests.truth import copy_build


@pytest.mark.parametrize(
    ("victim", "without"),
    [
        ("App/obj/*/*/*/Fates.dll", ["*.dbg", "*.ilc.rsp"]),
        ("Lib/**/Fates.Lib.dll", []),
        ("**/Fates.mstat", []),
        ("**/publish/Fates.dbg", ["*.mstat"]),
        ("**/publish/Fates", ["*.mstat", "*.dbg"]),
        ("**/Fates.ilc.rsp", []),
    ],
)
def test_the_join_answers_or_refuses(fates, tmp_path, victim, without):
    build = copy_build(fates, tmp_path / "build", without)
    (path,) = build.glob(victim)

    def read(data):
        path.unlink()
        path.write_bytes(data)
        for method in ilfate.list_methods(ilfate.open_build(build / "App"), sort="name").methods:
            plain(method)

    fuzz(path.read_bytes(), read, rounds=16)
