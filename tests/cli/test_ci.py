"""`ilfate ci` and the action, against a mock of GitHub. fates-net10-v2 adds a use of Regex at one line."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from ilfate import open_build
from ilfate.cli.pipeline import api, steps
from ilfate.render import review
from tests.cli.mock_github import FORK_ID, REPOSITORY, TOKEN, GitHub, serving
from tests.conftest import ROOT, Result

ACTION = (ROOT / "action.yml").read_text("utf-8")
ARTIFACT = "ilfate-baseline-Fates-linux-x64"
CAUSE = "Program.cs:245"


def size_of(build):
    return next(build.glob("App/bin/*/*/*/publish/Fates")).stat().st_size


@pytest.fixture
def old(corpus):
    return corpus("fates-net10")


@pytest.fixture
def new(corpus):
    return corpus("fates-net10-v2")


@pytest.fixture(scope="module")
def baselines(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("baselines")
    for name, entry in {"old": "fates-net10", "new": "fates-net10-v2"}.items():
        steps.save_baseline(open_build(corpus(entry)), folder / name)
    return folder


@pytest.fixture
def quick(monkeypatch):
    """The page takes most of a run's time."""
    monkeypatch.setattr(steps, "write_report", lambda *_, **__: None)


@pytest.fixture
def github(monkeypatch, tmp_path, bare_machine):
    mock = GitHub()
    mock.parents = {"m2": ["m1"], "m3": ["m2"], "merge": ["m2", "topic1"]}
    with serving(mock.api) as address, serving(mock.storage) as mock.storage_address:
        for name in [name for name in os.environ if name.startswith(("GITHUB_", "INPUT_"))]:
            monkeypatch.delenv(name)
        known = {"GITHUB_API_URL": f"{address}/api/v3", "GITHUB_REPOSITORY": REPOSITORY, "no_proxy": "*"}
        files = {f"GITHUB_{name}": tmp_path / name for name in ("EVENT_PATH", "OUTPUT", "STEP_SUMMARY")}
        for name, value in {**known, **files, "RUNNER_TEMP": tmp_path}.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(api, "_RETRY_SECONDS", (0, 0))
        yield mock


@pytest.fixture
def job(github, run, monkeypatch, tmp_path):
    """Do what the runner does for one event: set the variables, run the step, and upload its baseline."""

    def start(event, project, *, sha=None, ref=None, base="m2", call=None, **inputs):
        payload = {"repository": {"default_branch": "main"}}
        if is_pull := event.startswith("pull_request"):
            head, github.head = {"ref": "topic", "sha": "topic1"}, github.head or "topic1"
            payload["pull_request"] = {"number": 7, "base": {"ref": "main", "sha": base}, "head": head}
        if event == "merge_group":
            payload["merge_group"] = {"base_ref": "refs/heads/main", "base_sha": base}
        sha = sha or ("merge" if is_pull else "m2")
        ref = ref or ("refs/pull/7/merge" if event == "pull_request" else "refs/heads/main")
        for name, text in {"EVENT_PATH": json.dumps(payload), "OUTPUT": "", "STEP_SUMMARY": ""}.items():
            (tmp_path / name).write_text(text)
        for name, value in {"EVENT_NAME": event, "SHA": sha, "REF": ref, "TOKEN": TOKEN}.items():
            monkeypatch.setenv(f"GITHUB_{name}", value)
        given = {"project": project, "publish": "false", **inputs}
        for name, key in re.findall(r"(INPUT_\w+): \$\{\{ inputs\.([\w-]+)", ACTION):
            monkeypatch.setenv(name, str(given.pop(key.replace("-", "_"), "")))
        assert not given
        result = call() if call else run("ci", "--github")
        result.outputs = dict(line.split("=", 1) for line in (tmp_path / "OUTPUT").read_text().splitlines())
        result.summary = (tmp_path / "STEP_SUMMARY").read_text("utf-8")
        if "baseline" in result.outputs:
            folder = Path(result.outputs["baseline"])
            github.upload(result.outputs["baseline-artifact"], folder, sha, event=event)
        assert TOKEN not in result.out + result.err + result.summary
        return result

    return start


def test_a_first_run_a_pull_request_that_grows_and_its_fix(job, github, old, new):
    first = job("push", old, budgets="growth=1%\n\nmax=9mb\n")
    assert (first.status, first.outputs["baseline-artifact"]) == (0, ARTIFACT)
    assert "no baseline yet" in first.summary
    assert (first.outputs["size"], first.outputs.get("growth")) == (str(size_of(old)), None)

    grown = job("pull_request", new, budgets="growth=1%")
    assert (grown.status, grown.outputs["passed"]) == (1, "false")
    assert grown.outputs["growth"] == str(size_of(new) - size_of(old))
    assert re.search(r"^::error title=ilfate::The budget growth=1%25 is exceeded", grown.out, re.M)
    assert {file.name for file in Path(grown.outputs["folder"]).iterdir()} == {"summary.md", "report.html"}
    [comment] = github.comments
    assert comment["body"].endswith(grown.summary)
    assert CAUSE in grown.summary.partition("<details")[0]
    assert "table_open" in [token.type for token in MarkdownIt().enable("table").parse(comment["body"])]
    assert set(re.findall(r"steps\.ilfate\.outputs\.([\w-]+)", ACTION)) == {*first.outputs, *grown.outputs}

    assert job("pull_request", old, budgets="growth=1%").status == 0
    [comment] = github.comments
    assert "Fates passed" in comment["body"]
    assert len(github.artifacts) == 1
    assert github.storage_headers
    assert not any(TOKEN in each or "authorization" in each.lower() for each in github.storage_headers)


@pytest.mark.usefixtures("quick")
class TestBaselines:
    @pytest.mark.parametrize("event", ["pull_request", "pull_request_target", "merge_group", "workflow_run"])
    def test_only_the_branch_itself_writes_one(self, job, old, event):
        result = job(event, old)
        assert (result.status, result.outputs.keys() & {"baseline", "baseline-artifact"}) == (0, set())

    def test_a_tag_is_compared_with_the_default_branch(self, job, github, baselines, new):
        github.upload(ARTIFACT, baselines / "old", "m1")
        result = job("push", new, ref="refs/tags/v1", budgets="growth=0")
        assert (result.status, len(github.artifacts)) == (1, 1)

    @pytest.mark.parametrize(
        "stranger",
        [{"repository": FORK_ID}, {"event": "pull_request"}, {"branch": "topic"}, {"expired": True}],
        ids=str,
    )
    def test_one_that_the_branch_did_not_make_is_passed_over(self, job, github, baselines, new, stranger):
        github.upload(ARTIFACT, baselines / "old", "m1")
        github.upload(ARTIFACT, baselines / "new", "m2", **stranger)
        result = job("pull_request", new, budgets="growth=0")
        assert result.status == 1
        assert "compared with m1 of main. The commit that it builds on has no baseline" in result.summary

    def test_it_is_that_of_the_merge_s_parent_on_any_page(self, job, github, baselines, new):
        github.upload(ARTIFACT, baselines / "new", "m1")
        github.upload(ARTIFACT, baselines / "old", "m2")
        for _ in range(101):
            github.upload(ARTIFACT, baselines / "new", "m3")
        result = job("pull_request", new, base="m1", budgets="growth=0")
        assert (result.status, "::warning" in result.out) == (1, False)

    def test_a_push_that_fails_keeps_one_and_fails_again_when_repeated(self, job, github, baselines, new):
        github.upload(ARTIFACT, baselines / "old", "m1")
        assert [job("push", new, budgets="growth=0").status for _ in range(2)] == [1, 1]
        assert job("push", new, sha="m3", budgets="growth=0").status == 0

    def test_an_expired_one_is_named_and_the_maximum_still_holds(self, job, github, baselines, old):
        github.upload(ARTIFACT, baselines / "old", "m2", expired=True)
        result = job("pull_request", old, budgets="max=1kb,growth=0")
        assert result.status == 1
        assert "::warning title=ilfate::The branch main has only expired baselines" in result.out

    def test_a_damaged_one_fails_and_the_next_push_mends_it(self, job, github, baselines, old):
        github.upload(ARTIFACT, baselines / "old", "m1")
        github.artifacts[0]["zip"] = github.artifacts[0]["zip"][:1000]
        for event in ("pull_request", "push"):
            result = job(event, old)
            assert (result.status, f"error: the artifact {ARTIFACT}" in result.err) == (2, True)
        assert job("pull_request", old).status == 0

    @pytest.mark.parametrize(
        ("response", "said"),
        [
            ((403, {}), "actions: read"),
            ((403, {}, ("x-ratelimit-remaining", "0")), "rate limit"),
            ((502, {}), "status 502"),
            ((200, b"<html>"), "not an answer"),
            ((200, {"artifacts": 3}), "not an answer"),
        ],
    )
    def test_a_failed_search_is_not_a_first_run(self, job, github, old, response, said):
        github.faults["GET actions/artifacts"] = [response] * 3
        result = job("pull_request", old)
        assert (result.status, said in result.err, result.summary) == (2, True, "")

    def test_a_passing_fault_is_tried_again(self, job, github, old):
        github.faults["GET actions/artifacts"] = [(503, {})] * 2
        assert job("pull_request", old).status == 0


@pytest.mark.usefixtures("quick")
class TestComments:
    def test_each_build_has_its_own_and_a_person_s_is_left_alone(self, job, github, old):
        pasted = {"body": "<!-- ilfate a -->", "user": {"login": "someone", "type": "User"}}
        github.comments = [{"id": number, **pasted} for number in range(100)]
        for name in ("a", "b --> x", "a", "b --> x"):
            artifact = job("pull_request", old, name=name).outputs["report-artifact"]
            assert re.fullmatch(r"[\w.-]+", artifact)
        assert [each["body"] == pasted["body"] for each in github.comments] == [True] * 100 + [False] * 2

    def test_a_personal_token_finds_its_own(self, job, github, old):
        github.user = {"login": "builder", "type": "User"}
        assert [job("pull_request", old).status for _ in range(2)] == [0, 0]
        assert len(github.comments) == 1

    @pytest.mark.parametrize("status", [403, 302])
    def test_one_that_cannot_be_written_is_a_warning(self, job, github, old, status):
        github.faults["POST .*"] = [(status, {}, ("Location", f"{github.storage_address}/0"))]
        result = job("pull_request", old)
        assert (result.status, github.comments, github.storage_headers) == (0, [], [])
        assert "not in a comment" in result.out
        assert "Fates passed" in result.summary

    def test_none_if_switched_off_or_overtaken(self, job, github, old):
        assert job("pull_request", old, comment="false").status == 0
        github.head = "topic2"
        assert (job("pull_request", old).status, github.comments) == (0, [])

    def test_a_long_report_keeps_its_verdict(self, job, github, baselines, new, monkeypatch):
        monkeypatch.setattr(review, "_MOST_BYTES", 900)
        github.upload(ARTIFACT, baselines / "old", "m2")
        summary = job("pull_request", new, budgets="growth=0").summary
        assert len(summary) < 1100
        assert all(words in summary for words in ("Fates failed", CAUSE, "too long to show"))


def test_bad_inputs_are_refused_before_any_request(job, github, old, monkeypatch):
    assert "true or false" in job("push", old, comment="no\n::error::x").refusal()
    assert "quote" in job("push", old, arguments="-p:A='b").refusal()
    assert "growth" in job("push", old, budgets="grow=1%").refusal()
    monkeypatch.setenv("GITHUB_API_URL", "")
    assert "GITHUB_API_URL: not set" in job("push", old).refusal()
    assert github.requests == []


def test_a_token_travels_only_encrypted_or_on_loopback():
    urls = [
        "https://host.invalid/v3",
        "http://127.0.0.1:1",
        "http://host.invalid",
        "ftp://localhost",
        "http://[",
    ]
    assert list(map(api._is_private, urls)) == [True, True, False, False, False]


def script_of(name):
    return textwrap.dedent(re.search(rf"name: {name}\n.*?run: \|\n(.*?)\n\n", ACTION, re.S)[1])


@pytest.mark.posix
def test_the_step_passes_inputs_as_text_and_keeps_the_token_from_the_build(job, tmp_path, monkeypatch):
    programs = {
        "ilfate-venv/bin/ilfate": "from ilfate.cli.main import main; raise SystemExit(main())",
        "sdk/dotnet": "import json, os, sys; print('::error::from the compiler')\n"
        "json.dump([sys.argv, dict(os.environ)], open('seen', 'w')); sys.exit(5)",
    }
    for name, source in programs.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"#!{sys.executable}\n{source}")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "sdk"), prepend=os.pathsep)

    def step():
        command = ["bash", "-eo", "pipefail", "-c", script_of("Publish and compare")]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return Result(done.returncode, done.stdout, done.stderr)

    arguments = "-o C:\\out\n'-p:A=b c' `touch>ran` #1;$HOME"
    result = job("push", "$(touch ran)", publish="true", arguments=arguments, call=step)
    words, environment = json.loads((tmp_path / "seen").read_text())
    assert words[-6:] == ["$(touch ran)", "-o", "C:\\out", "-p:A=b c", "`touch>ran`", "#1;$HOME"]
    assert not (tmp_path / "ran").exists()
    assert TOKEN not in environment.values()
    assert (result.status, result.outputs) == (2, {})
    assert "dotnet publish failed with status 5" in result.err
    assert re.fullmatch(r"::stop-commands::(\w+)\n::error::from the compiler\n\n::\1::\n", result.out)


def test_the_action_passes_actionlint(tool, tmp_path):
    """It reads only an action's inputs and outputs, so the steps are also given to it as a workflow."""
    [workflow] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text("utf-8"), re.S)
    local, count = re.subn(r"uses: \S+/ilfate@\S+", "uses: ./", workflow)
    inputs = re.findall(r"^  ([\w-]+):", ACTION.partition("\noutputs:")[0], re.M)
    called = "on:\n  workflow_call:\n    inputs:\n" + "".join(
        f"      {n}: {{type: string}}\n" for n in inputs
    )
    called += "jobs:\n  action:\n    runs-on: ubuntu-latest\n    steps:\n" + ACTION.partition("  steps:\n")[2]
    for folder in (".git", ".github/workflows"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "action.yml").write_text(ACTION)
    (tmp_path / ".github/workflows/local.yml").write_text(local)
    (tmp_path / ".github/workflows/called.yml").write_text(called)
    done = subprocess.run([tool("actionlint")], cwd=tmp_path, capture_output=True, text=True)
    assert (count, done.returncode, done.stdout + done.stderr) == (1, 0, "")
    assert "${{" not in script_of("Install ilfate") + script_of("Publish and compare")


@pytest.mark.usefixtures("quick")
def test_any_other_service_passes_the_folder_on(run, old, new, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gate = "--no-publish", "--budget", "growth=1%", "--baseline"
    assert "--allow-missing-baseline" in run("ci", old, *gate, "main/baseline").refusal()
    assert "--allow-missing-baseline" in run("ci", old, *gate[:-1]).refusal()
    assert run("ci", old, *gate, "main/baseline", "--allow-missing-baseline").status == 0
    assert "would overwrite" in run("ci", new, *gate, "ilfate-ci/baseline").refusal()
    shutil.move("ilfate-ci", "main")
    assert "holds no sizes.zip" in run("ci", new, *gate, "main", "--allow-missing-baseline").refusal()
    assert run("ci", new, *gate, "main/baseline").status == 1
    assert CAUSE in Path("ilfate-ci/summary.md").read_text("utf-8")
    Path("main/baseline/warnings.json").write_text('{"schema": 1, "command": "warnings", "keys": []}')
    assert "no list of warnings" in run("ci", old, *gate, "main/baseline").refusal()


@pytest.mark.usefixtures("quick")
def test_a_real_publish_fails_on_a_new_warning_only(run, sdk, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "tests/fixtures/names/Names.csproj", tmp_path)
    lines = "System.Type.GetType(args[0]);", "System.Reflection.Assembly.LoadFrom(args[1]);"
    Path("Program.cs").write_text("\n".join(lines))
    assert run("ci", "-o", "main", "--", "--disable-build-servers").status == 0
    again, path = ("ci", "--no-publish", "--baseline", "main/baseline"), Path("main/baseline/warnings.json")
    assert run(*again).status == 0
    known = json.loads(path.read_text())
    path.write_text(json.dumps(known | {"keys": [key for key in known["keys"] if "LoadFrom" not in key]}))
    assert run(*again).status == 1
    found = json.loads(Path("ilfate-ci/warnings.sarif").read_text())["runs"][0]["results"]
    states = {each["ruleId"]: each["baselineState"] for each in found}
    assert states == {"IL2057": "unchanged", "IL2026": "new"}
    assert "Program.cs:2" in Path("ilfate-ci/summary.md").read_text("utf-8")
    assert run(*again, "--allow-new-warnings").status == 0
