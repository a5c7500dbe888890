"""Programs that are built and run here, and one that we did not write."""

import random
import shutil
import subprocess

import pytest

from ilfate.calls.graph import CallGraph
from tests.calls.conftest import FIXTURES, printed_targets, site_targets

_RANDOM_CASES = 150
_HEAD = """
static class Program {
    [System.Runtime.CompilerServices.MethodImpl(8)]
    public static void R() {
        var m = new System.Diagnostics.StackFrame(1).GetMethod();
        Console.WriteLine($"{m.DeclaringType.Namespace}\\t{m.DeclaringType.Name}::{m.Name}");
    }
"""


def random_case(generator, name):
    """Return a namespace with a random tree of classes that override, hide and re-implement one method."""
    body = "=> Program.R();"
    lines = [f"interface I {{ void M() {body} }} interface J : I {{ void I.M() {body} }}"]
    lines.append(f"class C0 {{ public virtual void M() {body} }}")
    can_override, implements = [True], [False]
    for number in range(1, 7):
        base = generator.randrange(max(number - 2, 0), number)
        interface = generator.choice(["", "", ", I", ", J"])
        modifier = generator.choice(
            [None, "new", "new virtual"] + ["override", "sealed override"] * can_override[base]
        )
        members = f"public {modifier} void M() {body}" if modifier else ""
        if interface and generator.random() < 0.3:
            members += f" void I.M() {body}"
        lines.append(f"class C{number} : C{base}{interface} {{ {members} }}")
        can_override.append(modifier in ("new virtual", "override") if modifier else can_override[base])
        implements.append(bool(interface) or implements[base])
    through = generator.choice(["I", "I", "C0"])
    receivers = [n for n in range(7) if (through == "C0" or implements[n]) and generator.random() < 0.4]
    calls = " ".join(f"Site(new C{number}());" for number in receivers)
    lines.append(
        f"static class Case {{ static void Site({through} x) => x.M();"
        f" public static void Run() {{ {calls} }} }}"
    )
    return f"namespace {name} {{\n" + "\n".join(lines) + "\n}\n"


@pytest.fixture(scope="module")
def built(shared, sdk_environment, tmp_path_factory):
    """Build the dispatch sample and a random program, and return each one's path and output."""
    folder = tmp_path_factory.mktemp("programs")
    shutil.copy(FIXTURES / "Directory.Build.props", folder)
    generator, names = random.Random(7), [f"N{number}" for number in range(_RANDOM_CASES)]
    main = "static void Main() { " + " ".join(f"{name}.Case.Run();" for name in names) + " } }\n"
    sources = {
        "Dispatch": (shared / "samples" / "dispatch" / "Program.cs").read_text(),
        "Random": _HEAD + main + "".join(random_case(generator, name) for name in names),
    }
    programs = {}
    for name, source in sources.items():
        project = folder / name
        project.mkdir()
        (project / "Program.cs").write_text(source)
        shutil.copy(shared / "samples" / "dispatch" / "Dispatch.csproj", project / f"{name}.csproj")
        configuration = "Release" if name == "Dispatch" else "Debug"
        build = [
            "dotnet",
            "build",
            project,
            "-c",
            configuration,
            "-o",
            project / "out",
            "--disable-build-servers",
        ]
        done = subprocess.run(build, env=sdk_environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
        path = project / "out" / f"{name}.dll"
        programs[name] = path, subprocess.check_output(["dotnet", path], env=sdk_environment, text=True)
    return programs


def test_the_dispatch_sample(built, shared, analyse):
    graph = analyse(built["Dispatch"][0])
    assert site_targets(graph) == printed_targets((shared / "samples/dispatch/targets.tsv").read_text())
    sites = {site.caller.type: site for site in graph.sites if site.caller.name == "Site"}
    assert sites["NeverCreated.Case"].targets == ()
    late = {name for name, site in sites.items() if not site.preexistent}
    assert late == {"FromField.Case", "Reassigned.Case", "FromCall.Case"}


def test_random_hierarchies_dispatch_as_the_runtime_does(built):
    path, output = built["Random"]
    assert len(printed_targets(output)) > _RANDOM_CASES
    assert site_targets(CallGraph.build(path)) == printed_targets(output)


def test_what_the_jit_compiles_of_the_csharp_compiler_is_live(sdk, corpus):
    (compiler,) = sdk.glob("sdk/*/Roslyn/bincore/csc.dll")
    graph = CallGraph.build(compiler)
    assert graph.assemblies == ("csc", "Microsoft.CodeAnalysis", "Microsoft.CodeAnalysis.CSharp")
    assert graph.warnings == ()

    # TraceEvent's reading of a run with ReadyToRun off.
    rows = [line.split("\t") for line in (corpus("traces-large") / "csc-net10.tsv").read_text().splitlines()]
    modules = {row[3]: row[6].rpartition("/")[2].removesuffix(".dll") for row in rows if row[0] == "module"}
    starts = {(modules.get(row[4]), int(row[5], 16)) for row in rows if row[0] == "start"}
    compiled = {(name, token) for name, token in starts if name in graph.assemblies and token & 0xFFFFFF}
    live = {(method.assembly, method.token) for method in graph.live_methods}
    assert len(compiled) > 7000
    assert len(compiled & live) / len(compiled) >= 0.995
    assert len(live) / graph.method_count < 0.8
