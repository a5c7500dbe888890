"""Finding a build from whatever the user has, and refusing what does not belong to it."""

import os
import shutil
import subprocess

import pytest

import ilfate
from ilfate import Fate, InputError
from tests.truth import assert_true, copy_build

OBJ, BIN = "App/obj/Release/net10.0/linux-x64", "App/bin/Release/net10.0/linux-x64"
LIB = "Lib/bin/Release/net10.0/Fates.Lib.dll"
EVERYTHING = {"image", "symbols", "mstat", "scan_log", "codegen_log", "response"}


@pytest.fixture
def build(fates, tmp_path):
    return copy_build(fates, tmp_path / "my büild")


def assert_whole(path, fates, **options):
    opened = ilfate.open_build(path, **options)
    assert set(opened.files) == EVERYTHING
    assert_true(opened.index, fates / "oracle/truth.tsv")
    assert opened.warnings == ()


def flatten(build, folder, patterns=(f"{BIN}/publish/*", f"{OBJ}/native/*", f"{OBJ}/Fates.*", LIB)):
    folder.mkdir(parents=True)
    for pattern in patterns:
        for file in build.glob(pattern):
            shutil.copy(file, folder)
    return folder


@pytest.mark.parametrize(
    "path",
    [
        *(".", "App", "App/Fates.csproj", "App/bin", BIN, f"{BIN}/publish", f"{BIN}/publish/Fates"),
        *(
            f"{BIN}/native/Fates.dbg",
            f"{OBJ}/native",
            f"{OBJ}/native/Fates.mstat",
            f"{OBJ}/native/Fates.ilc.rsp",
        ),
    ],
)
def test_any_part_leads_to_the_whole(fates, path):
    assert_whole(fates / path, fates)


def test_the_current_folder_is_the_default(fates, monkeypatch):
    monkeypatch.chdir(fates / "App")
    assert ilfate.open_build().files["image"] == os.path.normpath(
        "bin/Release/net10.0/linux-x64/publish/Fates"
    )


def test_a_moved_build_uses_its_own_project_references(build):
    assert ilfate.open_build(build / "App").inputs.entry("Fates.Lib").file.path == build / LIB


def test_sidecars_beside_the_binary(fates, tmp_path):
    assert_whole(flatten(fates, tmp_path / "flat"), fates)


def test_a_renamed_binary(fates, tmp_path):
    folder = flatten(fates, tmp_path / "flat")
    (folder / "Fates").rename(folder / "server")
    assert_whole(folder, fates)
    assert_whole(folder / "server", fates)


@pytest.mark.parametrize("flat", [True, False])
def test_a_zip(fates, tmp_path, flat):
    folder = flatten(fates, tmp_path / "flat") if flat else fates
    assert_whole(shutil.make_archive(tmp_path / "build", "zip", folder), fates)


@pytest.mark.parametrize("output", ["App/out", "App/out/linux", "dist"])
def test_an_output_folder_is_tied_to_its_project_by_the_build_id(build, output):
    folder = flatten(build, build / output, [f"{BIN}/publish/*"])
    shutil.rmtree(build / BIN / "publish")
    (build / "All.slnx").write_text("<Solution />")
    for path in (folder, folder / "Fates", build, build / "App"):
        assert_whole(path, build)


def test_the_artifacts_layout(build):
    artifacts = build / "artifacts"
    for old, new in ((f"{BIN}/publish", "publish"), (BIN, "bin"), (OBJ, "obj")):
        (artifacts / new / "Fates").mkdir(parents=True)
        (build / old).rename(artifacts / new / "Fates/release_linux-x64")
    for path in (build, build / "App", artifacts / "publish/Fates/release_linux-x64"):
        assert_whole(path, build, rid="linux-x64", configuration="Release")


def test_a_response_file_from_windows(build):
    response = build / OBJ / "native/Fates.ilc.rsp"
    text = response.read_text().replace("/src/fates/Lib/bin", "D:/a/My Repo/LIB/Bin").replace("/", "\\")
    response.write_bytes(("\r\n" + text.replace("\n", "\r\n\r\n")).encode("utf-16"))
    assert_whole(build, build)
    assert ilfate.open_build(build).inputs.entry("Fates.Lib").file.path == build / LIB


def test_several_builds_are_listed_and_can_be_chosen(build, run):
    for top in ("bin", "obj"):
        shutil.copytree(build / "App" / top / "Release", build / "App" / top / "Debug")
    line = run("methods", build).refusal()
    assert "2 builds" in line
    assert all(word in line for word in ("Debug", "Release", "--rid"))
    assert "Debug" in run("methods", build, "-c", "debug", "--json").json["build"]["files"]["mstat"]
    assert "linux-x64" in run("methods", build, "--rid", "win-x64").refusal()


def test_a_sidecar_that_the_response_file_does_not_name_is_stale(build):
    response = build / OBJ / "native/Fates.ilc.rsp"
    response.write_text("".join(line for line in response.read_text().splitlines(True) if "dgml" not in line))
    opened = ilfate.open_build(build)
    assert_true(opened.index, build / "oracle/truth.tsv", has_logs=False)
    assert sum("stale" in warning for warning in opened.warnings) == 2


def test_overrides_replace_the_search(fates, tmp_path):
    shutil.copy(fates / BIN / "publish/Fates", tmp_path)
    graphs = [
        shutil.copy(log, tmp_path / f"{n}.xml") for n, log in enumerate(fates.glob(f"{OBJ}/native/*.xml"))
    ]
    opened = ilfate.open_build(
        tmp_path / "Fates",
        symbols=fates / BIN / "publish/Fates.dbg",
        mstat=fates / OBJ / "native/Fates.mstat",
        graphs=graphs,
        references=[fates / OBJ, fates / LIB],
    )
    assert set(opened.files) == EVERYTHING - {"response"}
    assert_true(opened.index, fates / "oracle/truth.tsv")


def test_a_bare_binary_names_its_methods_without_tokens(fates, tmp_path):
    opened = ilfate.open_build(shutil.copy(fates / BIN / "publish/Fates", tmp_path))
    (method,) = opened.index.select("Fates.Overloads::Parse(ref int)")
    (known,) = ilfate.open_build(fates).index.select("Fates.Overloads::Parse(ref int)")
    assert method.method.token is None
    assert method.native_symbols[0].virtual_address == known.native_symbols[0].virtual_address
    assert any("no IL for Fates" in warning for warning in opened.warnings)


def test_an_mstat_alone_gives_sizes(fates, tmp_path):
    index = ilfate.open_build(shutil.copy(fates / OBJ / "native/Fates.mstat", tmp_path)).index
    assert index.exact_count == 0
    assert [method.fate for method in index.select("Fates.Folded::*")] == [
        Fate.COMPILED,
        Fate.FOLDED,
        Fate.FOLDED,
    ]


def test_a_reference_assembly_is_never_the_input(build, run):
    assert (
        "reference assembly" in run("methods", build, "--reference", build / OBJ / "ref/Fates.dll").refusal()
    )
    shutil.copy(build / OBJ / "ref/Fates.dll", build / OBJ)
    assert "reference assembly" in run("methods", build).refusal()


@pytest.mark.parametrize(
    "name",
    [
        "publish/Fates",
        "publish/Fates.dbg",
        "Fates.mstat",
        "Fates.scan.dgml.xml",
        "Fates.codegen.dgml.xml",
        "Fates.ilc.rsp",
        "Fates.dll",
    ],
)
@pytest.mark.parametrize("damage", ["empty", "cut", "text"])
def test_a_damaged_file_is_named(build, run, name, damage):
    file = build / (BIN if "/" in name else OBJ if name.endswith(".dll") else f"{OBJ}/native") / name
    data = file.read_bytes()
    file.write_bytes({"empty": b"", "cut": data[: len(data) // 2], "text": b"hello\n" * 99}[damage])
    assert str(file) in run("methods", build).refusal()


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("oracle", "no published build"),
        ("nowhere", "no such file"),
        ("oracle/truth.tsv", "not an ELF"),
    ],
)
def test_what_is_not_a_build_is_refused(fates, run, path, cause):
    line = run("methods", fates / path).refusal()
    assert str(fates / path) in line
    assert cause in line


@pytest.mark.parametrize(
    ("ours", "theirs"), [("fates-net10", "fates-net10-v2"), ("fates-net10-v2", "fates-net10")]
)
@pytest.mark.parametrize("suffix", ["dbg", "mstat", "scan.dgml.xml", "codegen.dgml.xml", "dll"])
def test_a_file_of_another_build_is_named_and_changes_no_fate(corpus, tmp_path, run, ours, theirs, suffix):
    build = copy_build(corpus(ours), tmp_path / "build")
    for file in build.glob(f"App/**/Fates.{suffix}"):
        shutil.copy(corpus(theirs) / file.relative_to(build), file)
    result = run("methods", build, "--json", "--sort", "token")
    if suffix == "dll":
        assert "Fates.dll: rebuilt after" in result.refusal()
        return
    assert f"Fates.{suffix}: from another build" in result.err
    whole = run("methods", corpus(ours), "--json", "--sort", "token").json["methods"]
    for method, expected in zip(result.json["methods"], whole, strict=True):
        assert method["fate"] in (expected["fate"], "absent"), method


def test_an_mstat_of_another_build_is_refused_without_symbols_too(corpus, tmp_path):
    image = shutil.copy(corpus("fates-net10") / BIN / "publish/Fates", tmp_path)
    with pytest.raises(InputError, match="from another build"):
        _ = ilfate.open_build(image, mstat=corpus("fates-net10-v2") / OBJ / "native/Fates.mstat").index


def test_the_jits_framework_is_never_the_input(corpus, run):
    (corelib,) = corpus("packages").glob(
        "microsoft.netcore.app.runtime.linux-x64/**/System.Private.CoreLib.dll"
    )
    assert "JIT's framework" in run("methods", corpus("fates-net10"), "--reference", corelib).refusal()


def dotnet(*arguments):
    subprocess.run(["dotnet", *map(str, arguments), "-v", "q", "--disable-build-servers"], check=True)


@pytest.mark.parametrize(
    ("overloaded", "without", "sign"),
    [
        ("Used", ["*.pdb"], "would not be compiled as"),
        ("Used", ["*.pdb", "*.mstat"], "would not be compiled as"),
        ("InlinedAcrossAssemblies", [], "does not match the published"),
    ],
)
def test_a_library_rebuilt_with_one_more_overload_is_refused(
    corpus, sdk, tmp_path, run, overloaded, without, sign
):
    """The image holds no MVID for so small a library, and every signature is still there."""
    build = copy_build(corpus("fates-net10"), tmp_path / "build", without)
    code, opening = build / "Lib/Lib.cs", "class Library\n{"
    code.write_text(code.read_text().replace(opening, f"{opening} static void {overloaded}(int x) {{}}"))
    dotnet("build", build / "Lib", "-c", "Release")
    line = run("methods", build).refusal()
    assert "Fates.Lib.dll: rebuilt after the publish" in line
    assert sign in line
    lenient = ilfate.open_build(build, strict=False)
    assert [method.method.token for method in lenient.index.select("Fates.Library::Used")] == [None]
    assert any("Fates.Lib.dll" in warning for warning in lenient.warnings)


def test_a_shared_library_with_another_name_in_the_artifacts_layout(sdk, tmp_path):
    project = tmp_path / "src/Plugin"
    project.mkdir(parents=True)
    (tmp_path / "Directory.Build.props").write_text(
        "<Project><PropertyGroup><UseArtifactsOutput>true</UseArtifactsOutput></PropertyGroup></Project>"
    )
    (project / "Plugin.csproj").write_text(
        """<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup><TargetFramework>net10.0</TargetFramework>
        <AssemblyName>9Lives.Core</AssemblyName><PublishAot>true</PublishAot><NuGetAudit>false</NuGetAudit>
        <IlcGenerateDgmlFile>true</IlcGenerateDgmlFile><StackTraceSupport>false</StackTraceSupport>
        </PropertyGroup></Project>"""
    )
    (project / "Api.cs").write_text(
        """static class Api {
            static int Add(long a) => 1;
            [System.Runtime.InteropServices.UnmanagedCallersOnly(EntryPoint = "add")]
            static int Add(int a, int b) => Add(a) + b;
            static int Add(int a) => a + 2;
        }"""
    )
    dotnet("publish", project, "-r", "linux-x64")
    (library,) = tmp_path.glob("artifacts/publish/**/*.so")
    exports = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True).splitlines()
    (address,) = (int(line.split()[0], 16) for line in exports if line.split()[2].partition("@")[0] == "add")
    for path in (project, tmp_path, library):
        opened = ilfate.open_build(path)
        assert [method.fate for method in opened.index.select("Add")] == [
            "trimmed",
            "compiled",
            "optimized_away",
        ]
        assert str(opened.index.find_by_address(address).identity) == "Api::Add(int, int)"
        assert opened.warnings == ()


def test_a_shared_frameworks_folder_is_a_ready_to_run_build(sdk):
    (folder,) = sdk.glob("shared/Microsoft.NETCore.App/*")
    build = ilfate.open_build(folder)
    assert build.manifest.deployment.form == "ready_to_run"
    assert {"System.Linq", "System.Private.CoreLib"} <= set(build.inputs.application)


def test_without_il_a_method_is_never_given_the_symbol_of_an_overload_that_nothing_names(sdk, tmp_path):
    """Only `F(int)` is reflectable, so it is all that the image names. Its symbol ends in `F_0`."""
    (tmp_path / "A.csproj").write_text(
        """<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup><TargetFramework>net10.0</TargetFramework>
        <OutputType>Exe</OutputType><PublishAot>true</PublishAot><NuGetAudit>false</NuGetAudit>
        <StackTraceSupport>false</StackTraceSupport></PropertyGroup></Project>"""
    )
    (tmp_path / "A.cs").write_text(
        """using System.Runtime.CompilerServices; using System.Diagnostics.CodeAnalysis;
        static class P {
            [MethodImpl(MethodImplOptions.NoInlining)] static int F(string a) => a.Length + 77;
            [MethodImpl(MethodImplOptions.NoInlining)] static int F(int a) => a * 99;
            [DynamicDependency("F(System.Int32)")] static int Main() => F(F("x"));
        }"""
    )
    dotnet("publish", tmp_path, "-r", "linux-x64")
    (expected,) = ilfate.open_build(tmp_path).index.select("F(int)")
    shutil.rmtree(tmp_path / "obj")
    alone = shutil.move(next(tmp_path.glob("bin/**/publish")), tmp_path / "alone")
    found, unnamed = ilfate.open_build(alone).index.select("F")
    assert ([symbol.name for symbol in unnamed.native_symbols], unnamed.identity.signature) == (
        ["A_P__F"],
        None,
    )
    assert [symbol.name for symbol in found.native_symbols] == ["A_P__F_0"]
    assert found.native_symbols == expected.native_symbols
