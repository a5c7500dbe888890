"""`ilfate mcp`, as a process, with the SDK's own client. It checks each answer against the tool's schema."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import ilfate.demo
from tests.conftest import ROOT, settle

pytestmark = pytest.mark.external
DEMO = Path(ilfate.demo.__file__).parent
TILL = str(DEMO / "till.zip")
# Python tells an audit hook of each file that is opened, each program that is started and each connection.
AUDITED = """
import json, os, sys
from ilfate.cli.main import main
log = open(sys.argv[1], "w", buffering=1)
def hook(event, arguments):
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and type(arguments[0]) is not int
    if is_write or event in ("os.mkdir", "os.rename", "os.remove"):
        print(json.dumps(["write", str(arguments[0])]), file=log)
    elif event in ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "socket.connect"):
        print(json.dumps([event, str(arguments)]), file=log)
sys.addaudithook(hook)
sys.exit(main(["mcp"]))
"""


class Agent:
    def __init__(self, portal, client, log):
        self.portal, self.client, self.log = portal, client, log

    def call(self, tool, **arguments):
        plain = {key: str(value) if isinstance(value, Path) else value for key, value in arguments.items()}
        return self.portal.call(self.client.call_tool, tool, plain)

    def ask(self, tool, **arguments):
        result = self.call(tool, **arguments)
        assert not result.is_error, result.content
        assert json.loads(result.content[0].text) == result.structured_content
        assert len(result.content[0].text) < 20_000 or "limit" in arguments
        return result.structured_content

    def refusal(self, tool, **arguments):
        result = self.call(tool, **arguments)
        assert result.is_error
        [line] = result.content[0].text.splitlines()
        return line


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    mcp = pytest.importorskip("mcp")
    from anyio.from_thread import start_blocking_portal

    log = tmp_path_factory.mktemp("mcp") / "audit"
    arguments = ["-B", "-c", AUDITED, str(log)]
    server = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(mcp.Client(server)) as client:
        yield Agent(portal, client, log)


def test_why_did_it_grow_and_what_do_i_change(agent, corpus):
    """The second build has one more line, Program.cs:245, which calls Regex.IsMatch."""
    old, new = corpus("fates-net10"), corpus("fates-net10-v2")
    diff = agent.ask("diff", old=old, build=new)
    sizes = [next(each.glob("App/bin/*/*/*/publish/Fates")).stat().st_size for each in (old, new)]
    assert [diff["old_file_size"], diff["new_file_size"]] == sizes
    cause = diff["causes"][0]
    assert (Path(cause["file"]).name, cause["line"]) == ("Program.cs", 245)
    assert "Regex::IsMatch" in cause["uses"]
    assert agent.ask("why", build=new, name=cause["name"])["in_image"]
    [added] = [row["name"] for row in diff["rows"] if row["change"] == "added" and "Regular" in row["name"]]
    why = agent.ask("why", build=new, name=added)
    assert 245 in [step.get("line") for step in why["paths"][0]["steps"]]
    advice = agent.ask("size", build=new)["advice"]
    assert any("StackTraceSupport" in each["property"] and each["gives_up"] for each in advice)


def test_every_tool_answers_and_none_writes_or_runs_anything(agent, bundled, corpus, tmp_path):
    import jsonschema

    plugins = bundled("plugins")
    trace = {"traces": [str(plugins / "Csv.nettrace")], "references": [str(plugins / "bin/Debug/net10.0")]}
    calls = {
        "diff": {"old": TILL},
        "why": {"name": "Money.Times"},
        "size": {"by": "section"},
        "retained": {},
        "methods": {"fates": ["trimmed"], "patterns": ["Money"]},
        "show": {"method": "Receipt.Print", "parts": ["il", "code", "calls"]},
        "inlining": {"patterns": ["Money.Times"]},
        "warnings": {"build": str(corpus("fates-net10-r2r"))},
        "check": {"build": str(plugins), **trace},
        "symbolicate": {"log": (DEMO / "crash.txt").read_text()},
    }
    answers = {name: agent.ask(name, **{"build": TILL, **given}) for name, given in calls.items()}
    tools = agent.portal.call(agent.client.list_tools).tools
    assert [tool.name for tool in tools] == list(calls)
    for tool in tools:
        assert tool.annotations.read_only_hint
        assert f"| `{tool.name}` |" in (ROOT / "docs/agents.md").read_text("utf-8")
        jsonschema.validate(calls[tool.name], tool.input_schema)
    # These follow from fixtures/till/Program.cs.
    assert answers["why"]["fate"] == "inlined"
    assert [each["name"] for each in answers["methods"]["methods"]] == ["Minus"]
    assert [each["line"] for each in answers["symbolicate"]["frames"]] == [40, 34, 11]
    assert answers["check"]["verdict"] == "broken"
    events = [json.loads(line) for line in agent.log.read_text().splitlines()]
    cache = Path(os.environ["ILFATE_CACHE"])
    assert events
    assert [
        (event, what)
        for event, what in events
        if not (event == "write" and (what == os.devnull or Path(what).is_relative_to(cache)))
    ] == []


def test_pages_add_up_to_the_command_s_list(agent, run):
    def gathered(tool, start, take, **arguments):
        items, page = [], ""
        while True:
            answer = agent.ask(tool, build=TILL, page=page, **arguments)
            items += take(answer)
            if not (
                more := [each for each in answer.get("more", ()) if each["page"].startswith(f"{start}@")]
            ):
                assert page
                return items
            page = more[0]["page"]

    listed = gathered("methods", "methods", lambda answer: answer["methods"])
    assert [each["token"] for each in listed] == [
        each["token"] for each in run("methods", TILL, "--json").json["methods"]
    ]
    whole = run("show", TILL, "Receipt.Print", "--json").json["methods"][0]["il"]["instructions"]
    il = gathered(
        "show",
        "methods/0/il/instructions",
        lambda answer: answer["methods"][0]["il"]["instructions"],
        method="Receipt.Print",
        parts=["il"],
    )
    assert [each["offset"] for each in il] == [each["offset"] for each in whole]


def test_a_new_publish_is_noticed(agent, corpus, tmp_path):
    project, sizes = tmp_path / "project", []
    for entry in ("fates-net10", "fates-net10-v2"):
        shutil.copytree(corpus(entry), project, dirs_exist_ok=True)
        sizes.append(next(project.glob("App/bin/*/*/*/publish/Fates")).stat().st_size)
        assert agent.ask("size", build=project)["file_size"] == sizes[-1]
    assert sizes[0] < sizes[1]
    shutil.rmtree(project)
    assert str(project) in agent.refusal("size", build=project)


def test_a_build_stays_open_until_it_changes_or_is_the_oldest(tmp_path):
    from ilfate.cli.agent.builds import OpenBuilds

    paths = [str(shutil.copy(TILL, tmp_path / f"{number}.zip")) for number in range(5)]
    settle()
    builds = OpenBuilds()
    opened = [builds.get(path, None, None) for path in paths[:4]]
    assert builds.get(paths[0], None, None) is opened[0]
    builds.get(paths[4], None, None)
    assert builds.get(paths[0], None, None) is opened[0]
    assert builds.get(paths[1], None, None) is not opened[1]
    shutil.copy(TILL, paths[0])
    assert builds.get(paths[0], None, None) is not opened[0]


def test_a_bad_call_gets_one_line_and_the_server_goes_on(agent):
    assert "did you mean" in agent.refusal("why", build=TILL, name="Money.Tims")
    assert "name" in agent.refusal("why", build=TILL)
    assert "limit" in agent.refusal("size", build=TILL, limit=0)
    assert "output" in agent.refusal("size", build=TILL, output="x.json")
    assert "build" in agent.refusal("size", build="a\0b")
    assert "no tool named" in agent.refusal("publish")
    for page in ("rows", "nothing@1", "total@0", "build@0", "rows/99/path@0", "rows/-1/path@0", "rows/x@0"):
        assert "no page" in agent.refusal("size", build=TILL, page=page)
    assert agent.ask("size", build=TILL, page="rows@999") == {"rows": []}


def test_without_the_sdk_it_names_the_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert "ilfate[mcp]" in run("mcp").refusal()
