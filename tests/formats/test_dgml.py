import random
import subprocess
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import pytest

from ilfate.base.arrays import NONE
from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.files import DiskFile
from ilfate.base.stages import Stages
from ilfate.formats.dgml import Dgml, LinkKind, label_fingerprints, log, scanner
from tests.fuzzing import fuzz

STROKES = {"ORDINARY": "#FF0000", "PRIMARY": "#00FF00", "SECONDARY": "#00FF00", "CONDITIONAL": "#0000FF"}


def write(labels, links):
    """Return a log as the compiler writes it. A link is (source, target, reason, kind's name)."""

    def quoted(text):
        return '"' + escape(text, {'"': "&quot;", "\n": "&#xA;", "\t": "&#x9;"}) + '"'

    lines = [
        '\ufeff<?xml version="1.0" encoding="utf-8"?>',
        '<DirectedGraph xmlns="http://schemas.microsoft.com/vs/2009/dgml">',
        " <Nodes>",
        *(f'  <Node Id="{node}" Label={quoted(label)} />' for node, label in enumerate(labels)),
        " </Nodes>",
        " <Links>",
    ]
    for source, target, reason, kind in links:
        stroke = f' Stroke="{STROKES[kind]}"' if kind in STROKES else ""
        lines.append(f'  <Link Source="{source}" Target="{target}" Reason={quoted(reason)}{stroke} />')
    lines += [" </Links>", " <Properties>", '  <Property Id="Label" Label="Label" DataType="String" />']
    return "\n".join([*lines, " </Properties>", "</DirectedGraph>"])


LABELS = ["Main", "List_1<Größe>__Add", 'a "b" &lt; \n', "(Main, Main)", "Main method", "Main", ""]
LINKS = [
    (4, 0, "", "ROOT"),
    (0, 1, "call <&>", "ORDINARY"),
    (0, 3, "Primary", "PRIMARY"),
    (1, 3, "Secondary", "SECONDARY"),
    (3, 2, "Virtual method", "CONDITIONAL"),
]
TEXT = write(LABELS, LINKS)


def load(data):
    return Dgml(Buffer(data.encode() if isinstance(data, str) else data, "App.scan.dgml.xml"))


def contents(graph):
    columns = enumerate(
        zip(graph.sources.tolist(), graph.targets.tolist(), graph.kinds.tolist(), strict=True)
    )
    links = [
        (source, target, graph.reason(link), LinkKind(kind).name) for link, (source, target, kind) in columns
    ]
    return graph.labels(range(graph.node_count)), links


@pytest.fixture
def no_fallback(monkeypatch):
    monkeypatch.setattr(log, "rewritten", lambda _: pytest.fail("the slow parser was needed"))


@pytest.mark.parametrize("text", [TEXT, TEXT[1:], TEXT.replace("\n", "\r\n"), TEXT + "\n"])
def test_the_compilers_layout_is_scanned_on_every_system(text, no_fallback):
    assert contents(load(text)) == (LABELS, LINKS)


@pytest.mark.parametrize(
    "data",
    [
        TEXT[1:].replace("utf-8", "utf-16").encode("utf-16"),
        TEXT[1:].encode("utf-16"),
        TEXT.replace("\n ", "\n\t\t"),
        TEXT.replace("\n", ""),
        TEXT.replace("\n", "\n\n"),
        TEXT.replace(" />", "/>"),
        TEXT.replace("&gt;", ">"),
        TEXT.replace('Source="0" Target="1"', "Target='1' Source='0'"),
        TEXT.replace('Label="Main" />', 'Label="Main" Category="x" />'),
        TEXT.replace('  <Node Id="2"', '  <!-- <Node Id="9" Label="x" /> -->\n  <Node Id="2"'),
        TEXT.replace("&gt;__Add", ">__Add").replace('"Main" />', '"Main" ></Node>'),
        TEXT.replace('"3"', '"77"'),
        TEXT.replace('"3"', '"three"'),
    ],
    ids=range(13),
)
def test_any_other_layout_gives_the_same_graph(data):
    graph = load(data)
    assert contents(graph) == (LABELS, LINKS)
    assert graph.find(LABELS).tolist() == [0, 1, 2, 3, 4, 0, 6]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"MZ\x90\0", "not a dependency graph"),
        ("<ObjectNodes/>", "not a dependency graph"),
        (TEXT[:300], "truncated"),
        (TEXT.replace("\n", "")[:300], "truncated"),
        (TEXT.replace('Target="2"', 'Target="70"'), "not there"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><DirectedGraph>&b;</DirectedGraph>', "document type"),
    ],
)
def test_a_file_that_is_no_whole_graph_is_refused(data, cause):
    with pytest.raises(InputError, match=f"App.scan.dgml.xml: .*{cause}"):
        contents(load(data))


def test_a_log_is_full_when_a_node_has_a_second_reason():
    graph = load(TEXT)
    assert not graph.is_full
    assert graph.conditional.nonzero()[0].tolist() == [3]
    assert load(write(LABELS, [*LINKS, (0, 2, "call", "ORDINARY")])).is_full


def test_a_label_that_no_file_can_hold_does_not_shift_the_others():
    assert load(TEXT).find(["a\0b", LABELS[1], "\0", ""]).tolist() == [NONE, 1, NONE, 6]


@pytest.mark.parametrize("seed", range(20))
def test_lookups_agree_with_string_methods_across_chunks(seed, monkeypatch, no_fallback):
    monkeypatch.setattr(scanner, "_CHUNK_BYTES", 2000)
    monkeypatch.setattr(log, "_BATCH_BYTES", 3000)
    generator = random.Random(seed)

    def text():
        return "".join(generator.choices(["a", "abcdefgh", "<", "é", '"', "_"], k=generator.randrange(6)))

    labels = [text() for _ in range(generator.choice((0, 1, 300)))]
    links = [(node, generator.randrange(node + 1), text(), "ORDINARY") for node in range(len(labels))]
    graph = load(write(labels, links))
    assert contents(graph) == (labels, links)
    wanted = [text() for _ in range(40)]
    assert graph.find(wanted).tolist() == [labels.index(one) if one in labels else NONE for one in wanted]
    lacking = {row for row, one in enumerate(wanted) if one not in labels}
    ruled_out = (~graph.may_have(label_fingerprints(wanted))).nonzero()[0].tolist()
    assert 0.8 * len(lacking) <= len(ruled_out)
    assert lacking.issuperset(ruled_out)
    for one in wanted:
        assert graph.starting_with([one]).tolist() == [i for i, x in enumerate(labels) if x.startswith(one)]


@pytest.mark.parametrize("entry", ["fates-net8", "fates-net10-win", "fates-net11"])
def test_real_logs_read_as_an_xml_parser_reads_them(corpus, entry, no_fallback):
    [path] = corpus(entry).rglob("*.scan.dgml.xml")
    nodes, links, _ = ElementTree.parse(path).getroot()
    labels, found = contents(Dgml(DiskFile(path).buffer))
    assert labels == [node.get("Label") for node in nodes]
    assert [
        (str(source), str(target), reason, STROKES.get(kind)) for source, target, reason, kind in found
    ] == [tuple(map(link.get, ("Source", "Target", "Reason", "Stroke"))) for link in links]


def test_a_real_log_reformatted_by_xmllint(corpus, tool):
    [path] = corpus("fates-net10").rglob("*.codegen.dgml.xml")
    formatted = subprocess.check_output([tool("xmllint"), "--format", "--encode", "UTF-16", path])
    assert contents(load(formatted)) == contents(load(path.read_bytes()))


def test_damage_gives_an_answer_or_our_error():
    def read(data):
        graph = load(data)
        graph.find(contents(graph)[0])
        graph.starting_with(["List_1<Größe>"])
        return graph.is_full, graph.roots

    fuzz(TEXT.encode(), read, rounds=600)


@pytest.mark.parametrize("text", [TEXT, TEXT.replace("  <Link", "<Link")], ids=["as written", "saved again"])
def test_stored_columns_give_the_same_and_spare_the_scan(monkeypatch, text):
    def read():
        return contents(Dgml(Buffer(text.encode(), "log"), Stages(lambda: text)))

    assert read() == (LABELS, LINKS)
    if text == TEXT:
        monkeypatch.delattr(scanner.Scanner, "_scan")
    assert read() == (LABELS, LINKS)
