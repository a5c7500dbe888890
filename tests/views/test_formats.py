"""Names from the input stay text in every format, and tables fit the terminal."""

import csv
import io
import json
import random

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from ilfate.render.data import csv_chunks, json_chunks
from ilfate.render.document import Column, Heading, Kind, Listing, Paragraph, Table
from ilfate.render.markdown import markdown_lines
from ilfate.render.terminal import Screen, text_lines

HOSTILE = [
    "a|b",
    "`x` ``y``",
    "<script>x</script>",
    "[link](http://x)",
    "*bold* _it_",
    "=1+1",
    "@SUM(1)",
    "a\\b",
    'q"q,',
    "&amp;",
]
CONTROLS = ["\x1b[31mred", "\x9b0m", "bell\x07", "two\nlines", "\u202eevil", "del\x7f"]


def table_of(names, kind=Kind.NAME):
    return Table([Column("Name", kind), Column("Size", Kind.DELTA)], [(name, -1) for name in names])


@pytest.mark.parametrize("kind", [Kind.NAME, Kind.TEXT])
def test_markdown_renders_each_name_as_it_is(kind):
    tokens = (
        MarkdownIt("commonmark").enable("table").parse("\n".join(markdown_lines([table_of(HOSTILE, kind)])))
    )
    cells = [token.children for token in tokens if token.type == "inline"][2::2]
    assert {child.type for cell in cells for child in cell} <= {"text", "code_inline"}
    assert ["".join(child.content for child in cell) for cell in cells] == HOSTILE


def test_a_listing_cannot_close_its_own_fence():
    (token,) = MarkdownIt().parse("\n".join(markdown_lines([Listing(["```", "# x"])])))
    assert token.content == "```\n# x\n"


def test_no_csv_cell_is_a_formula_and_numbers_stay_numbers():
    rows = list(csv.reader(io.StringIO("".join(csv_chunks(table_of([*HOSTILE, "-2", " +3", "\t=4"]))))))[1:]
    assert not any(name.lstrip().startswith(tuple("=+-@")) for name, _ in rows)
    assert [name.removeprefix("'") for name, _ in rows[: len(HOSTILE)]] == HOSTILE
    assert {size for _, size in rows} == {"-1"}


def test_no_control_character_reaches_any_output():
    blocks = [table_of(CONTROLS), Listing(CONTROLS), *map(Heading, CONTROLS), *map(Paragraph, CONTROLS)]
    document = "".join(json_chunks({"names": iter(CONTROLS), "none": [], "one": "计算😀"}.items()))
    outputs = [
        *text_lines(blocks, Screen(40)),
        *markdown_lines(blocks),
        *csv_chunks(table_of(CONTROLS)),
        document,
    ]
    assert all(text.replace("\n", "").isprintable() for text in outputs)
    assert json.loads(document) == {
        "names": CONTROLS,
        "none": [],
        "one": "计算😀",
    }


@pytest.mark.parametrize("seed", range(30))
def test_a_table_fits_and_loses_no_character(seed):
    generator = random.Random(seed)
    names = [
        "".join(generator.choices(["Name", ".", "::", "计算", "(", "x" * 30], k=generator.randint(1, 20)))
        for _ in range(5)
    ]
    width = generator.randint(40, 120)
    lines = list(
        text_lines(
            [Table([Column("", Kind.NAME), Column("", Kind.BAR)], [(n, 0) for n in names], False)],
            Screen(width),
        )
    )
    assert max(map(cell_len, lines)) <= width
    assert "".join(lines).replace(" ", "") == "".join(names)
