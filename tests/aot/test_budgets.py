import re
import subprocess

import pytest

from ilfate.base.errors import InputError, NoMatchError, UsageError
from ilfate.build import open_build
from ilfate.queries.pack import pack
from ilfate.queries.size.budgets import SizeBudget, read_budget_file
from ilfate.queries.size.diff import diff_builds
from ilfate.queries.size.report import measure_size
from tests.aot.sizing import alone, image_of, mstat_of, without
from tests.conftest import ROOT
from tests.fuzzing import fuzz

FILE = """\
budgets = ["max=25mb"]

[[budget]]
scope = "asm=Shop"
max = "300 KB"
growth = 2048
"""


@pytest.mark.parametrize(
    ("text", "baseline", "most"),
    [
        ("max=25mb", None, 25 * 1024 * 1024),
        (" Total : MAX = 1.5 KB ", None, 1536),
        ("ns=A.B:max=10", 5, 10),
        ("growth=1%", 1050, 1060),
        ("growth=1%", 0, 0),
        ("asm=App:growth=2kb", 100, 2148),
        ("max=120,growth=50%", 100, 120),
        ("max=200,growth=0", 100, 100),
        ("max=200,growth=0", None, 200),
    ],
)
def test_a_budget_holds_up_to_the_exact_byte(text, baseline, most):
    budget = SizeBudget(text)
    assert budget.judge(most, baseline)[0]
    passed, detail = budget.judge(most + 1, baseline)
    assert not passed
    assert f"{most + 1:,} bytes" in detail
    assert " 1 over the limit" in detail


@pytest.mark.parametrize(
    "text", ["", "25mb", "max=", "max=1%", "max=-1", "max=1,5mb", "max=1,max=2", "asm=:max=1", "type=A:max=1"]
)
def test_nonsense_is_refused(text):
    with pytest.raises(UsageError):
        SizeBudget(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_budget_file(tmp_path, encoding):
    path = tmp_path / "budgets.toml"
    path.write_text(FILE, encoding, newline="\r\n")
    assert read_budget_file(path) == ["max=25mb", "asm=Shop:max=300 KB,growth=2048"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no budget"),
        ("max = 25mb", "not valid TOML"),
        ('limits = ["max=1"]', "unknown key 'limits'"),
        ('[[budget]]\nmaximum = "1mb"', "cannot use 'maximum=1mb'"),
        ('[[budget]]\nmax = "1mb,growth=1"\n[[budget]]\nscope = "total"', "sets no limit"),
        ("budgets = [1]", "1 is no budget"),
    ],
)
def test_a_bad_budget_file_is_named(tmp_path, text, cause):
    (tmp_path / "b.toml").write_text(text)
    with pytest.raises(InputError, match=rf"b\.toml: .*{cause}"):
        read_budget_file(tmp_path / "b.toml")


def test_a_damaged_budget_file_gives_an_answer_or_our_error(tmp_path):
    def read(data):
        (tmp_path / "b.toml").write_bytes(data)
        read_budget_file(tmp_path / "b.toml")

    fuzz(FILE.encode(), read)


def test_total_is_the_shipped_file(run, corpus, tmp_path):
    build = corpus("fates-net10")
    size = image_of(build).stat().st_size
    assert run("size", build, "--budget", f"max={size}").status == 0
    breach = run("size", build, "--budget", f"total:max={size - 1}")
    assert breach.status == 1
    assert f"{size:,} bytes; 1 over the limit of {size - 1:,}" in breach.out
    assert "largest: System.Private.CoreLib" in breach.out
    assert "no binary" in run("size", alone(mstat_of(build), tmp_path / "a"), "--budget", "max=1gb").refusal()


def test_scopes_take_in_an_assembly_or_a_namespace_with_those_below(run, corpus):
    build = corpus("fates-net10")
    rows = run("size", build, "--by", "assembly,namespace", "--json").json["rows"]
    [console] = [row["size"] for row in rows if row["path"] == ["System.Console"]]
    text = sum(row["size"] for row in rows if re.fullmatch(r"System\.Text(\..*)?", row["name"]))
    budgets = ("--budget", "asm=system.console:max=1mb", "--budget", "ns=System.Text:max=1")
    result = run("size", build, "Fates!*", *budgets, "--json")
    assert [(each["size"], each["passed"]) for each in result.json["budgets"]] == [
        (console, True),
        (text, False),
    ]
    assert result.status == 1
    assert "'ns=System.Text:max=1' is exceeded: System.Text is " in result.err


def test_a_scope_that_matches_nothing_is_an_error(run, corpus):
    result = run("size", corpus("fates-net10"), "--budget", "asm=Fats:max=1mb")
    assert "no assembly Fats" in result.refusal(3)
    assert "  Fates\n" in result.err
    assert run("size", corpus("fates-net10"), "--budget", "ns=System.Tex:max=1mb").refusal(3)


def test_a_breach_of_growth_shows_its_cause(run, corpus, tmp_path):
    old, new = corpus("fates-net10"), corpus("fates-net10-v2")
    growth = image_of(new).stat().st_size - image_of(old).stat().st_size
    (tmp_path / "b.toml").write_text(f'budgets = ["growth={growth}", "growth={growth - 1}"]')
    added = "asm=System.Text.RegularExpressions:growth=500%"
    result = run("diff", old, new, "--budget-file", tmp_path / "b.toml", "--budget", added, "--json")
    assert [each["passed"] for each in result.json["budgets"]] == [True, False, False]
    assert result.status == 1
    assert "the largest part is Fates.Growth::Run(string[]) at Program.cs:" in result.err
    assert run("diff", new, old, "--no-explain", "--budget", "growth=0").status == 0


def test_growth_needs_a_baseline_unless_allowed(run, corpus, tmp_path):
    build, missing, allow = corpus("fates-net10"), tmp_path / "none.zip", "--allow-missing-baseline"
    for command in (("size", build), ("diff", missing, build)):
        assert allow in run(*command, "--budget", "growth=1%").refusal()
        allowed = run(*command, "--budget", "growth=1%", allow, "--json")
        assert allowed.status == 0
        assert "growth not checked" in allowed.json["budgets"][0]["detail"]
        assert run(*command, "--budget", "max=1kb,growth=1%", allow).status == 1
    missing.write_bytes(b"PK half a download")
    assert run("diff", missing, build, "--budget", "growth=1%", allow).refusal()


def test_the_documented_workflow_passes_actionlint(tool, tmp_path):
    [workflow] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text("utf-8"), re.DOTALL)
    (tmp_path / "size.yml").write_text(workflow)
    done = subprocess.run([tool("actionlint"), "size.yml"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_documented_budget_file_reads(tmp_path):
    [text] = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/ci.md").read_text("utf-8"), re.DOTALL)
    (tmp_path / "b.toml").write_text(text)
    assert len(read_budget_file(tmp_path / "b.toml")) == text.count("[[budget]]")


@pytest.fixture(params=["project", "mstat", "binary", "symbols", "archive", "baseline", "table", "format 1"])
def no_xml(request, fates, tmp_path):
    """The fates sample, which has no XML, in each form that a build can take."""
    form, app = request.param, fates / "App"
    files = {"mstat": mstat_of(app), "binary": image_of(app), "symbols": f"{image_of(app)}.dbg"}
    if form in files:
        return alone(files[form], tmp_path / "alone")
    if form in ("project", "format 1"):
        return app if form == "project" else ROOT / "tests/fixtures/archives/format-1.zip"
    app = without(fates, tmp_path / "plain", "*.mstat") / "App" if form == "table" else app
    pack(open_build(app), tmp_path / "a.zip", only=None if form == "archive" else "sizes")
    return tmp_path / "a.zip"


def test_a_limit_of_zero_keeps_out_what_could_come_in(run, no_xml):
    budgets = ["ns=System.Xml:growth=0", "ns=System.Xml.Xsl:max=0", "asm=system.private.xml:growth=0%"]
    verdicts = diff_builds(open_build(no_xml), open_build(no_xml), budgets=budgets, explain=False).budgets
    assert [(each.passed, each.size) for each in verdicts] == [(True, 0)] * 3
    assert run("size", no_xml, "--budget", "ns=System.Xml:max=0").status == 0
    assert run("size", no_xml, "--budget", "ns=System.Collections.Generic:max=0").status == 1


def test_a_limit_of_zero_on_what_could_never_have_bytes_is_refused(no_xml):
    build = open_build(no_xml)
    # Misspelt; a facade; and two assemblies that are no namespace.
    for scope in (
        "ns=System.Xlm",
        "ns=system.xml",
        "asm=System.Xml",
        "ns=System.Private.Xml",
        "ns=Fates.Libs",
    ):
        with pytest.raises(NoMatchError, match="is in the build"):
            measure_size(build, budgets=f"{scope}:max=0")


def test_a_baseline_knows_the_namespaces_of_a_library_that_has_no_bytes(run, fates, tmp_path):
    library = ROOT / "tests/fixtures/calls/built/Toolkit.dll"
    assert run("size", fates / "App", "--budget", "ns=Toolkit:max=0").refusal(3)
    pack(open_build(fates / "App", references=[library]), tmp_path / "a.zip", only="sizes")
    assert run("size", tmp_path / "a.zip", "--budget", "ns=Toolkit:max=0").status == 0
    assert "  Toolkit\n" in run("size", tmp_path / "a.zip", "--budget", "ns=Tolkit:max=0").err


def test_what_comes_in_breaks_a_limit_of_zero_whichever_files_show_it(run, corpus, tmp_path):
    old, new = corpus("fates-net10"), corpus("fates-net10-v2")
    for n, build in enumerate((mstat_of(new), image_of(new), f"{image_of(new)}.dbg")):
        budget = "ns=System.Text.RegularExpressions:growth=0"
        assert (
            run("diff", old, alone(build, tmp_path / str(n)), "--no-explain", "--budget", budget).status == 1
        )


def test_a_scope_is_not_measured_where_no_code_has_a_name(run, corpus, tmp_path):
    nameless = alone(image_of(corpus("fates-net10-notrace")), tmp_path / "a")
    assert "no symbol file" in run("size", nameless, "--budget", "ns=System.Xml:max=0").refusal()
    assert run("diff", corpus("fates-net10"), nameless, "--budget", "asm=Fates:growth=0").refusal()


def test_a_budget_can_have_a_name_and_only_warn(run, corpus, tmp_path):
    (file := tmp_path / "budgets.toml").write_text(
        '[[budget]]\nname = "Small: \\"1\\", we hope"\nmax = "1mb"\nlevel = "warn"'
    )
    result = run("size", corpus("fates-net10"), "--budget-file", file)
    assert result.status == 0
    assert result.out.startswith(
        """Warning: the budget 'Small: "1", we hope' is exceeded: the build is 1.3 MB"""
    )
    result = run("size", corpus("fates-net10"), "--budget", "asm=Fates:max=1,name=Ours")
    assert (result.status, result.out.split(":")[0]) == (1, "The budget 'Ours' is exceeded")
    assert "needs a limit" in run("size", corpus("fates-net10"), "--budget", "level=warn").refusal()


def test_a_build_does_not_pass_by_being_its_own_baseline(run, fates, monkeypatch):
    monkeypatch.chdir(fates / "App")
    assert "nothing can differ" in run("diff", ".", "--budget", "growth=0").refusal()
