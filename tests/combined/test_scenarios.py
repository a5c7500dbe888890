"""`check` and `warnings` on small programs. The oracle is what each does once it is published."""

import json
import re
import shutil
import subprocess
from collections import Counter
from functools import cached_property

import pytest

import ilfate
from ilfate.queries.runs import monitor_for
from tests.combined.check_runs import OUTPUT, Workshop
from tests.conftest import ROOT, thorough

pytestmark = pytest.mark.usefixtures("sdk")
TRIMMED = "-p:PublishTrimmed=true"


class Program:
    def __init__(self, workshop, spawn, name, *properties):
        self.workshop, self.name, self.properties = workshop, name, properties
        self.folder = workshop.copy(ROOT / "tests/fixtures/scenarios", f"{name}{len(properties)}") / name
        options = "-r", "linux-x64", "-v", "q", "--disable-build-servers", *properties
        self.publishing = spawn(
            "publish", "--no-record", "--", self.folder, *options, env=workshop.environment
        )
        assert self.publishing.status == 0, self.publishing.out
        self.source = (self.folder / "Cases.cs").read_text()
        self.cases = re.findall(r"public static void (\w+)\(\)", self.source.partition("\n}\n")[0])
        self.jit = self.folder / OUTPUT / f"{name}.dll"
        if (name, properties) == ("Plain", ()):
            workshop.dotnet("build", self.folder)
            self.jit = self.folder / "bin/Debug/net10.0/Plain.dll"
        self.build = ilfate.open_build(self.folder)

    def printed(self, case, folder=None):
        done = self.workshop.run((folder or self.folder) / OUTPUT / "publish" / self.name, case)
        return None if done.returncode else done.stdout

    def trace(self, case):
        path = self.folder / f"{case}.nettrace"
        if not path.exists():
            with path.with_suffix(".txt").open("wb") as output:
                with monitor_for(
                    self.build, ["dotnet", self.jit, case], streams=(None, output.fileno())
                ) as monitor:
                    monitor.save(path)
                assert monitor.exit_status == 0, case
        return path

    def expected(self, case):
        return self.trace(case).with_suffix(".txt").read_text()

    @cached_property
    def results(self):
        return {case: ilfate.check_traces(self.build, self.trace(case)) for case in self.cases}

    @cached_property
    def broken(self):
        return [case for case in self.cases if self.printed(case) != self.expected(case)]

    def line_of(self, text):
        return next(n for n, line in enumerate(self.source.splitlines(), 1) if text in line)

    def still_broken(self, label, cases, source=None, descriptors=(), setting=""):
        """Publish a changed copy, and return those of the cases that do not work there."""
        root = (
            self.workshop.copy(ROOT / "tests/fixtures/scenarios", f"{self.folder.parent.name} {label}")
            / self.name
        )
        (root / "Cases.cs").write_text(source or self.source)
        items = "".join(f'<{item} Include="{item}.xml" />' for item in descriptors)
        for item in descriptors:
            (root / f"{item}.xml").write_text(descriptors[item])
        project, more = (
            root / f"{self.name}.csproj",
            f"<PropertyGroup>{setting}</PropertyGroup><ItemGroup>{items}</ItemGroup></Project>",
        )
        project.write_text(project.read_text().replace("</Project>", more))
        self.workshop.dotnet(
            "publish",
            root,
            "-r",
            "linux-x64",
            "-p:NativeDebugSymbols=false",
            "-p:StripSymbols=false",
            *self.properties,
        )
        return [case for case in cases if self.printed(case, root) != self.expected(case)]


@pytest.fixture(scope="module")
def make(shared, sdk_environment, spawn, tmp_path_factory):
    workshop = Workshop(shared, sdk_environment, tmp_path_factory.mktemp("scenarios"))
    return lambda *arguments: Program(workshop, spawn, *arguments)


@pytest.fixture(scope="module")
def plain(make):
    return make("Plain")


@pytest.fixture(scope="module")
def packages(make):
    return make("Packages")


@pytest.fixture(scope="module")
def trimmed(make):
    return make("Plain", TRIMMED, "-p:SuppressTrimAnalysisWarnings=true")


@pytest.fixture(params=["plain", "packages", "trimmed"])
def program(request):
    return request.getfixturevalue(request.param)


def test_no_broken_one_passes_and_no_healthy_one_is_broken(program):
    verdicts = {case: result.verdict for case, result in program.results.items()}
    assert [case for case in program.broken if verdicts[case] == "passed"] == []
    assert [case for case in program.cases if verdicts[case] == "broken" and case not in program.broken] == []
    assert 3 * Counter(verdicts.values())["broken"] >= 2 * len(program.broken) > 0


def test_there_are_enough_of_both_kinds(plain, packages):
    broken = len(plain.broken) + len(packages.broken)
    assert (broken >= 40, len(plain.cases) + len(packages.cases) - broken >= 15) == (True, True)


def test_a_healthy_one_without_warnings_passes(plain):
    warned = set(re.findall(r"warning IL\d+: Cases\.(\w+)\(", plain.publishing.out))
    quiet = set(plain.cases) - warned - set(plain.broken) - {"Caught"}
    assert len(quiet) > 10
    assert [case for case in quiet if not plain.results[case].passed] == []


def test_a_cause_has_one_finding_at_the_user_s_line(packages):
    for case, call in {
        "NewtonsoftWrite": "SerializeObject",
        "CsvRecords": "GetRecords",
        "BindObject": ".Bind(",
    }.items():
        [finding] = packages.results[case].findings
        assert (finding.file.endswith("Cases.cs"), finding.line) == (True, packages.line_of(call))
        assert finding.advice.place is None or finding.advice.place.assembly == "Packages"


def test_running_the_published_program_settles_the_rest(plain):
    open_cases = [case for case, result in plain.results.items() if result.verdict == "unproven"]
    assert {"Location", "JsonResolver"} <= set(open_cases)
    for case in open_cases:
        result = ilfate.check_command(plain.build, ["dotnet", plain.jit, case], run_published=True)
        assert result.verdict == ("broken" if case in plain.broken else "passed"), case


def test_a_failure_of_the_published_program_is_symbolicated(plain, spawn):
    result = spawn(
        "check",
        plain.folder,
        "--run-published",
        "--",
        "dotnet",
        plain.jit,
        "EnumValues",
        stdin=subprocess.DEVNULL,
    )
    assert re.match(r"Plain .*: broken", result.out)
    assert re.search(
        rf"Cases::EnumValues.*Cases\.cs:(line )?{plain.line_of('void EnumValues')}\b", result.out
    )
    assert (
        "own arguments" in spawn("check", plain.folder, "--run-published", "--", "dotnet", "test").refusal()
    )


@pytest.mark.parametrize("program", ["plain", thorough("packages"), "trimmed"], indirect=True)
def test_every_descriptor_works(program):
    cases = [case for case in program.broken if any(each.advice for each in program.results[case].findings)]
    together = ilfate.check_traces(program.build, [program.trace(case) for case in cases])
    assert program.still_broken("descriptors", cases, descriptors=together.descriptors) == []


def test_every_attribute_works(plain):
    source, cases = plain.source, []
    for case in plain.broken:
        for advice in (
            each.advice for each in plain.results[case].findings if each.advice and each.advice.attribute
        ):
            declaration = rf"(?m)^(?=    (?:public )?static \S+ {advice.place.name}\()"
            source, count = re.subn(declaration, f"{advice.helper or ''}\n{advice.attribute}\n", source)
            cases += [case] * count
    assert len(cases) > 20
    assert plain.still_broken("attributes", cases, source) == []


def test_the_real_remedies_work(plain):
    source = plain.source

    def code(case):
        return plain.results[case].findings[0].remedy.code

    calls = {"JsonWarm": "Serialize(order", "JsonNested": "Serialize(new Basket()", "JsonRecord": '"b"}"""'}
    for case, call in calls.items():
        name = re.search(r"class (\w+)", code(case))[1]
        source = source.replace(
            call, f"{call}, new JsonSerializerOptions {{ TypeInfoResolver = {name}.Default }}"
        ) + code(case)
    edits = {
        "ThroughHelper": ("NameOf(Type", f"NameOf({code('ThroughHelper')} Type"),
        "EnumValues": ("Enum.GetValues(Hide<object>(Grade.Low).GetType())", code("EnumValues")),
        "MarshalSize": ("Marshal.SizeOf(Hide<object>(new Header()).GetType())", code("MarshalSize") + "()"),
    }
    for old, new in edits.values():
        source = source.replace(old, new)
    assert plain.still_broken("remedies", [*calls, *edits], source) == []


def test_a_baseline_accepts_what_is_known(plain, run, tmp_path):
    def check(case, *options):
        return run(
            "check",
            plain.folder,
            "--trace",
            plain.trace(case),
            "--baseline",
            tmp_path / "known.json",
            *options,
        )

    assert "--update-baseline" in check("Location").refusal()
    assert [
        check("Location", "--update-baseline").status,
        check("Location").status,
        check("Emit").status,
    ] == [0, 0, 1]


def test_an_assembly_that_deps_json_lacks_does_not_pass(trimmed, tmp_path):
    """The SDK leaves that file stale when a second publish keeps an assembly that the first removed."""
    folder = shutil.copytree(trimmed.folder / OUTPUT / "publish", tmp_path / "publish")
    listing = folder / "Plain.deps.json"
    listing.write_text(listing.read_text().replace("System.Console.dll", "System.Gone.dll"))
    assert trimmed.workshop.run(folder / "Plain", "Kept").returncode != 0
    result = ilfate.check_traces(ilfate.open_build(folder), trimmed.trace("Kept"))
    assert any("deps.json is stale and lacks System.Console" in each for each in result.uncovered)


def test_hidden_warnings_are_kept_and_stay_hidden(packages, trimmed):
    printed = set(re.findall(r"warning (IL\d+): (\S+)", packages.publishing.out))
    assert ("IL2104", "Assembly") in printed
    assert not any(member.startswith("CsvHelper") for _, member in printed)
    assert "warning IL" not in trimmed.publishing.out
    assert {"IL2026", "IL2057", "IL2075"} <= {
        each.code for each in ilfate.list_warnings(trimmed.build).warnings
    }
    kept = ilfate.list_warnings(packages.build).warnings
    assert {each.origin.assembly for each in kept} >= {"Packages", "CsvHelper", "CommandLine"}
    assert [each.member for each in kept if each.origin.identity is None or not each.reached_from] == []


def test_warnings_stand_under_the_line_that_brings_them_in(packages, run):
    report = ilfate.list_warnings(packages.build, traces=packages.trace("Options"), chains=True)
    first, line = report.groups[0], packages.line_of("ParseArguments")
    assert (first.place.line, first.ran) == (line, True)
    assert {report.warnings[n].origin.assembly for n in first.members} == {"CommandLine"}
    assert [group.ran for group in report.groups[1:]] == [False] * (len(report.groups) - 1)
    for warning in (report.warnings[n] for n in first.members):
        assert (warning.chain[0].line, warning.chain[-1].method.name) == (line, warning.origin.name)
    assert f"Cases.cs:{line} uses CommandLine.Parser::ParseArguments" in run("warnings", packages.folder).out


def test_the_log_of_a_publish_gives_what_the_build_kept(plain, tmp_path):
    (log := tmp_path / "publish.log").write_text(plain.publishing.out)
    from_log = ilfate.list_warnings(plain.build, log=log).keys
    assert {key for key in from_log if not key.startswith("IL3053")} <= set(
        ilfate.list_warnings(plain.build).keys
    )
    assert len(from_log) > 40


def test_a_library_is_rooted_whole(make, shared, spawn, tmp_path):
    (tmp_path / "Shapes.csproj").write_text('<Project Sdk="Microsoft.NET.Sdk" />')
    (tmp_path / "Api.cs").write_text(
        "public class Api {\n public object? Make(string name) => Type.GetType(name);\n}"
    )
    shutil.copy(shared / "samples/Directory.Build.props", tmp_path)
    result = spawn(
        "warnings", "--library", tmp_path, "--json", "--", "-r", "linux-x64", "--disable-build-servers"
    )
    [warning] = json.loads(result.out)["warnings"]
    assert (warning["code"], warning["origin"]["name"], warning["origin"]["line"]) == ("IL2057", "Make", 2)


def test_the_tests_of_an_app_can_be_checked(shared, sdk_environment, spawn, corpus, tmp_path):
    root = shutil.copytree(shared / "samples", tmp_path / "samples")
    Workshop(shared, sdk_environment, tmp_path).dotnet("build", root / "ledger-tests", "-p:PublishAot=false")
    result = spawn(
        "check", corpus("ledger-net10"), "--json", "--", "dotnet", "test", "--no-build", root / "ledger-tests"
    )
    [finding] = result.json["findings"]
    line = (root / "ledger/Program.cs").read_text().splitlines()[finding["line"] - 1]
    assert ("SerializeObject" in line, "JsonSerializerContext" in finding["remedy"]["code"]) == (True, True)
