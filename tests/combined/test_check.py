"""`check` and `methods --unused`. The oracle is the image itself: it crashes where a finding is due."""

import re
import shutil
import signal
import subprocess
import sys
import urllib.request
from collections import Counter
from json import loads
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from ilfate.base.errors import InputError
from ilfate.build import open_build
from ilfate.jit.trace import Completeness, read_trace
from ilfate.queries.check.analysis import check_command, check_traces
from ilfate.queries.unused import unused_methods
from tests.combined.check_runs import BROKEN, OUTPUT, TRIALS, Workshop
from tests.fuzzing import fuzz

DYNAMIC_CODE = "System.Runtime.CompilerServices.RuntimeFeature.IsDynamicCodeSupported"
PLUGINS = {
    "Csv": {"Plugins.CsvExporter::.ctor()": "trimmed", "Plugins.CsvExporter::Export(int)": "trimmed"},
    "Generic": {"Plugins.Handler<Money>": "missing_instantiation"},
    "Metadata": {"Plugins.Order::Describe()": "not_reflectable"},
}
# What each case of Broken reaches by reflection, from its source.
ROOTS = {
    "Trials.Jobs+Nightly::Run(int)": "trimmed",
    "Trials.PluginGreeter::.ctor()": "trimmed",
    "Trials.Report::.ctor(string)": "trimmed",
    "Trials.Hooks::OnStart()": "trimmed",
    "Trials.Settings::get_Port()": "trimmed",
    "Trials.Greeter::Greet()": "not_reflectable",
    "Trials.Box<KeyValuePair<__Canon, Weight>>": "missing_instantiation",
    "Trials.Healthy::Store<Weight>(T)": "missing_instantiation",
    "System.Collections.Generic.List<Weight>": "missing_instantiation",
}


def kinds(findings):
    return {finding["subject"]: finding["kind"] for finding in findings}


def names(methods):
    return {f"{method['type']}::{method['name']}" for method in methods}


@pytest.fixture(scope="module")
def workshop(shared, sdk_environment, tmp_path_factory):
    return Workshop(shared, sdk_environment, tmp_path_factory.mktemp("check"))


@pytest.fixture(scope="module")
def trials(workshop, spawn):
    """The trials as an image, and as a Debug build with other switches, traced with and without its tests."""
    aot, jit = workshop.copy(TRIALS, "aot") / "App", workshop.copy(TRIALS, "jit")
    workshop.publish(aot)
    workshop.dotnet("build", jit / "Tests", "-p:PublishAot=false")
    folder = jit / "Tests/bin/Debug/net10.0"

    def check(name, *command):
        trace = workshop.folder / f"{name}.nettrace"
        result = spawn(
            "check", aot, "--json", "--save", trace, "--", "dotnet", *command, env=workshop.environment
        )
        return SimpleNamespace(trace=trace, status=result.status, report=result.json)

    return SimpleNamespace(
        build=aot,
        image=aot / OUTPUT / "publish/Trials",
        release=aot / OUTPUT / "Trials.dll",
        debug=folder / "Trials.dll",
        healthy=check("healthy", jit / "App/bin/Debug/net10.0/Trials.dll"),
        broken=check("broken", folder / "Trials.Tests.dll", *BROKEN),
    )


@pytest.fixture(scope="module")
def plugins(corpus, spawn, workshop):
    """For each argument, its trace and the command's result."""
    build, found = corpus("plugins-net10"), {}
    for argument in PLUGINS:
        trace = workshop.folder / f"{argument}.nettrace"
        command = ("dotnet", build / OUTPUT / "Plugins.dll", argument)
        found[argument] = (
            trace,
            spawn("check", build, "--json", "--save", trace, "--", *command, env=workshop.environment),
        )
    return found


@pytest.mark.parametrize("argument", PLUGINS)
def test_plugins_break_in_three_ways(plugins, corpus, workshop, argument):
    _, result = plugins[argument]
    assert workshop.run(corpus("plugins-net10") / OUTPUT / "publish/Plugins", argument).returncode != 0
    assert (result.status, kinds(result.json["findings"])) == (1, PLUGINS[argument])
    assert result.json["not_needed"] == result.json["unmatched"] == result.json["switches"] == []
    assert result.err.startswith("3\n"), "the program's own output"


def test_a_finding_says_how_it_was_reached(plugins, corpus, run):
    callers = [(each["caller"]["name"], each["by_reflection"]) for each in plugins["Csv"][1].json["findings"]]
    assert callers == [("Main", True), ("Invoke", True)]
    assert [each["name"] for each in plugins["Csv"][1].json["findings"][1]["methods"]] == ["Export", "Quote"]
    text = run("check", corpus("plugins-net10"), "--trace", plugins["Generic"][0]).out
    assert re.search(r"Handler<Money>.*\n +image has +int and the shared one\n +lacks .*\.ctor.*Handle", text)


def test_several_traces_add_up_in_every_format(plugins, corpus, run):
    options = [part for trace, _ in plugins.values() for part in ("--trace", trace)]
    for form in ("text", "markdown", "csv"):
        result = run("check", corpus("plugins-net10"), *options, "--format", form)
        assert result.status == 1
        assert all(result.out.count(name) for name in ("CsvExporter", "Money", "Describe"))


@pytest.mark.parametrize("argument", PLUGINS)
def test_a_default_publish_is_enough_for_the_plugins(plugins, corpus, run, tmp_path, argument):
    plain = shutil.ignore_patterns("*.dgml.xml", "*.mstat", "System.*", "lib*", "*.o")
    build = shutil.copytree(corpus("plugins-net10"), tmp_path / "plain", ignore=plain)
    result = run("check", build, "--trace", plugins[argument][0], "--json")
    assert kinds(result.json["findings"]) == PLUGINS[argument]
    assert "IlcGenerateDgmlFile" in result.err
    assert "scan log" in result.json["gaps"][0]


def test_a_switch_that_differs_hides_no_finding(corpus, shared, workshop, sdk):
    root = workshop.copy(shared / "samples/plugins", "plugins for the JIT")
    workshop.dotnet("build", root, "-p:PublishAot=false")
    command = ["dotnet", "run", "--no-build", "--project", root, "-p:PublishAot=false", "--", "Csv"]
    result = check_command(open_build(corpus("plugins-net10")), command)
    assert {finding.subject: finding.kind for finding in result.findings} == PLUGINS["Csv"]
    assert [(each.name, each.switch) for each in result.not_needed] == [("OnlyUnderTheJit", DYNAMIC_CODE)]
    assert (DYNAMIC_CODE, "true", "false") in [(each.name, each.jit, each.image) for each in result.switches]


def test_every_broken_trial_is_found(trials, workshop):
    assert all(workshop.run(trials.image, case).returncode for case in BROKEN)
    findings = trials.broken.report["findings"]
    assert kinds(findings) == ROOTS
    source = (TRIALS / "App/Broken.cs").read_text().splitlines()
    for case, finding in zip(BROKEN, findings, strict=True):
        assert case == "delegate" or any(f'case "{case}"' in source[n - 1] for n in finding["site"]["lines"])
    followers = names(one for each in findings for one in each["methods"][1:] if "<" not in one["type"])
    assert followers == {
        "Trials.Jobs+Nightly::Finish",
        "Trials.PluginGreeter::Trials.IGreeter.Greet",
        "Trials.Report::Print",
        "Trials.Box`1::.ctor",
        "Trials.Box`1::Put",
    }


def test_what_only_the_tests_called_is_listed_apart(trials):
    report = trials.broken.report
    assert report["unseen_assemblies"] == ["Trials.Tests"]
    apart = {each["method"] for each in report["only_from_unseen"]}
    tested = ("Add(int, int)", "Checked(int)", "Hidden()", "Callback()", "Later()", "AfterAwait()")
    assert apart >= {f"Trials.OnlyTested::{name}" for name in tested}
    assert apart >= {"Trials.FakeGreeter::Greet()", "Trials.Box<Guid>::Put(T)", "Trials.Box<float>::Put(T)"}
    assert not any(re.search("OnlyTested|Fake|Guid|Sample|float", name) for name in kinds(report["findings"]))


def test_the_healthy_trial_raises_no_alarm(trials, workshop):
    assert workshop.run(trials.image).stdout == "done\n"
    report = trials.healthy.report
    assert (report["findings"], report["gaps"], report["undecided"]) == ([], [], [])
    why = {each["method"]: each["switch"] or each["reason"] for each in report["not_needed"]}
    assert why["Trials.EmittingGreeter::Greet()"] == DYNAMIC_CODE
    assert why["Trials.Emitter::Emit()"] == DYNAMIC_CODE
    assert why["Trials.Box<decimal>::Put(T)"] == "Trials.Audit.IsEnabled"
    assert why["Trials.Diagnostics::IsValid()"] == why["Trials.Diagnostics::Dump()"] == "other_il"
    assert why["Trials.Diagnostics::Trace()"] == "other_il"
    # The lambdas match, though their numbers have shifted. A Debug state machine's constructor is left out.
    assert Counter(method["name"] for method in report["unmatched"]) == {"OnlyInDebug": 1}


def test_a_clean_result_says_what_it_is_worth(trials, run):
    text = run("check", trials.build, "--trace", trials.healthy.trace).out
    assert re.search(r"Checked \d+ methods .* \d+ generic instantiations and \d+ calls by reflection", text)
    assert re.search(rf"true +false +{DYNAMIC_CODE}", text)


@pytest.mark.parametrize(
    ("variables", "gap"),
    [
        ({"DOTNET_TieredCompilation": "0"}, "inlined"),
        ({"DOTNET_EventPipeRundown": "0"}, "does not name the caller"),
    ],
)
def test_a_poorer_trace_finds_less_and_says_so(trials, workshop, variables, gap):
    build = open_build(trials.build)
    healthy = check_traces(build, [read_trace(workshop.record("poor", trials.release, **variables))])
    assert (healthy.findings, not healthy.uncovered) == ((), gap == "inlined")
    assert any(gap in text for text in healthy.gaps)
    broken = check_traces(build, [read_trace(workshop.record("poor", trials.release, *BROKEN, **variables))])
    found = {finding.subject for finding in broken.findings}
    assert {name for name, kind in ROOTS.items() if kind == "trimmed"} <= found
    assert found - {"Trials.Box<Weight>"} <= kinds(trials.broken.report["findings"]).keys()


def test_a_lone_binary_still_shows_what_reflection_cannot_call(trials, tmp_path):
    build = open_build(shutil.copy(trials.image, tmp_path))
    assert check_traces(build, [read_trace(trials.healthy.trace)]).undecided
    result = check_traces(build, [read_trace(trials.broken.trace)])
    assert "Trials.Greeter::Greet()" in {finding.subject for finding in result.findings} <= ROOTS.keys()
    assert result.switches is None


def test_a_trace_whose_assemblies_have_moved(trials, workshop, tmp_path, run):
    folder = shutil.copytree(trials.debug.parent, tmp_path / "before")
    trace = workshop.record("moved", folder / "Trials.dll")
    moved = folder.rename(tmp_path / "after")
    without = run("check", trials.build, "--trace", trace, "--json").json
    assert "Trials.Diagnostics::IsValid" in names(without["undecided"])
    assert any("--jit-reference" in gap for gap in without["gaps"])
    given = run("check", trials.build, "--trace", trace, "--jit-reference", moved, "--json").json
    assert (given["findings"], given["uncovered"], given["undecided"]) == ([], [], [])


@pytest.fixture(scope="module")
def fates_trace(shared, workshop):
    root = workshop.copy(shared / "samples/fates", "fates")
    workshop.dotnet("build", root / "App")
    return workshop.record("fates", root / "App/bin/Debug/net10.0/Fates.dll")


@pytest.mark.parametrize(
    "entry", ["net10", "net8", "net11", "net9-folded", "net10-plain", "net10-debug", "net10-win", "net10-mac"]
)
def test_no_fate_but_trimmed_is_a_fault(corpus, fates_trace, entry):
    result = check_traces(open_build(corpus(f"fates-{entry}") / "App"), fates_trace)
    assert result.findings == result.not_needed == result.only_from_unseen == result.unseen_assemblies == ()
    assert bool(result.undecided) == (entry == "net10-plain")
    assert result.checked.methods > 50


def test_the_shop_reports_nothing(corpus, sdk_environment):
    build = corpus("shop-net10")
    server = ["dotnet", build / OUTPUT / "Shop.dll", "--urls", "http://127.0.0.1:0"]
    command = [sys.executable, "-m", "ilfate", "check", build, "--json", "--", *server]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=sdk_environment, text=True, **pipes) as process:
        try:
            url = next(filter(None, (re.search(r"listening on: (\S+)", line) for line in process.stderr)))[1]
            client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            order = b'{"id":1,"item":"tea","price":1.5,"due":"2030-01-01"}'
            client.open(
                urllib.request.Request(f"{url}/orders", order, {"Content-Type": "application/json"})
            ).close()
            for path in ("orders", "orders/1"):
                with client.open(f"{url}/{path}") as response:
                    assert order in response.read()
        finally:
            process.send_signal(signal.SIGTERM)
        report = loads(process.communicate(timeout=120)[0])
    assert (process.returncode, report["findings"], report["not_needed"]) == (0, [], [])
    assert report["checked"]["methods"] > 50


def test_what_cannot_be_checked_is_refused(corpus, fates_trace, run, sdk, tmp_path):
    build = corpus("plugins-net10")
    assert "-- COMMAND" in run("check", build).refusal()
    assert "no assembly of Plugins" in run("check", build, "--trace", fates_trace).refusal()
    assert "no assembly of Plugins" in run("methods", build, "--unused", "--trace", fates_trace).refusal()
    assert "go together" in run("methods", build, "--unused").refusal()
    assert "gone.nettrace" in run("check", build, "--trace", tmp_path / "gone.nettrace").refusal()
    assert "ReadyToRun" in run("check", corpus("fates-net10-r2r"), "--trace", fates_trace).refusal()
    assert "nothing was traced" in run("check", build, "--", sys.executable, "-c", "").refusal()
    assert "status 3" in run("check", build, "--", sys.executable, "-c", "exit(3)").refusal()


def test_damaged_traces(plugins, corpus, tmp_path):
    build, path = open_build(corpus("plugins-net10")), tmp_path / "damaged.nettrace"
    data = plugins["Generic"][0].read_bytes()

    def read(damaged):
        path.write_bytes(damaged)
        trace = read_trace(path)
        check_traces(build, [trace])
        unused_methods(build, trace)

    names_at = [found.span() for found in re.finditer(re.escape("Plugins.".encode("utf-16-le")), data)]
    fuzz(data, read, rounds=60, regions=[(0, 200), *((start - 32, end + 120) for start, end in names_at)])


def test_unused_methods_come_largest_first(trials, run):
    report = run("methods", trials.build, "--trace", trials.healthy.trace, "--unused", "--json").json
    unused = names(report["methods"])
    assert unused >= {"Trials.Cold::Never", "Trials.Cold::Small", "Trials.Broken::Run"}
    assert not any(re.match(r"Trials\.(Healthy|Hot|Native|Program|Known)\b", name) for name in unused)
    sizes = [method["native_size"] for method in report["methods"]]
    assert sizes == sorted(sizes, reverse=True)
    assert "one run" in report["caveat"]
    both = unused_methods(
        open_build(trials.build), [trials.healthy.trace, trials.broken.trace], "Trials.Broken::Run"
    )
    assert (list(both.methods), both.ran) == ([], 1)


def test_the_unused_fates_are_those_that_the_source_does_not_reach(corpus, fates_trace):
    listing = unused_methods(open_build(corpus("fates-net10") / "App"), fates_trace)
    unused = {f"{method.identity.type}::{method.identity.name}" for method in listing.methods}
    assert {name for name in unused if "<" not in name} == {
        "Fates.Circle::Area",
        "Fates.Crash::Outer",
        "Fates.Crash::Inner",
    }


@pytest.mark.parametrize("variables", [{}, {"DOTNET_TieredCompilation": "0"}])
def test_a_method_that_the_jit_inlined_is_not_unused(trials, workshop, variables):
    build = open_build(trials.build)
    trace = read_trace(workshop.record("inlined", trials.release, **variables))
    assert "Step" not in {compilation.traced.name for compilation in trace.compilations}
    assert build.index.select("Trials.Hot::Step")[0].fate == "compiled"
    # The runtime's own list of what ran, with inlining off.
    listed = workshop.folder / f"ran {len(variables)}.txt"
    summary = {"DOTNET_JitDisasmSummary": "1", "DOTNET_JitStdOutFile": str(listed), "DOTNET_JitNoInline": "1"}
    workshop.run("dotnet", trials.release, **summary)
    ran = set(re.findall(r"compiled (Trials\.[\w+]+):(\w+)\(", listed.read_text()))
    unused = [method.identity for method in unused_methods(build, trace).methods]
    overloaded = {"Equals"}
    assert ("Trials.Hot", "Step") in ran
    assert not ran & {(method.type, method.name) for method in unused if method.name not in overloaded}
    assert "Never" in {method.name for method in unused}


def test_a_trace_that_may_have_missed_a_method_lists_none(trials):
    build, trace = open_build(trials.build), read_trace(trials.healthy.trace)
    for partial in (
        replace(trace, from_start=False),
        replace(trace, completeness=Completeness(lost_events=1)),
    ):
        with pytest.raises(InputError, match="any method may have run"):
            unused_methods(build, partial)
    for module in trace.modules:
        module.ready_to_run = True
    assert not unused_methods(build, trace).methods
