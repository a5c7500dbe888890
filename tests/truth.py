"""Comparing an index with `oracle/truth.tsv`, which finds each method by a constant in its machine code."""

import csv
import shutil

from ilfate import Fate


def read_tsv(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream, delimiter="\t", quoting=csv.QUOTE_NONE))


def addresses(text):
    return [int(address, 16) for address in text.split(",") if address]


def assert_true(index, truth_file, *, has_logs=True, has_addresses=True):
    """Assert that every marked method is where the machine code says it is."""
    rows, sharing_a_marker = read_tsv(truth_file), []
    assert len(rows) > 50
    for row in rows:
        method = index.find(row["assembly"], int(row["token"], 16))
        found, own = [symbol.virtual_address for symbol in method.native_symbols], addresses(row["own"])
        assert (method.method.declaring_type, method.method.name) == (row["type"], row["name"])
        if row["type"] == "Fates.Folded":
            sharing_a_marker += found
            folded = (Fate.FOLDED,) if has_logs else (Fate.FOLDED, Fate.ABSENT)
            assert method.fate in ((Fate.COMPILED,) if len(own) == 3 or row["name"] == "First" else folded), (
                row
            )
            continue
        missing = Fate.ABSENT if not has_logs else Fate.INLINED if row["inlined_in"] else Fate.TRIMMED
        expected = own * has_addresses, Fate.COMPILED if own else missing
        assert (sorted(found), method.probably or method.fate) == expected, row
        assert method.fate is not Fate.INLINED or method.inlined_into
    expected = next((addresses(row["own"]) for row in rows if row["type"] == "Fates.Folded"), [])
    assert sharing_a_marker == expected * has_addresses
    assert index.ambiguous_count == 0


def copy_build(source, target, without=()):
    """Copy a build, less the files and folders that match some globs."""
    return shutil.copytree(source, target, ignore=shutil.ignore_patterns(*without))
