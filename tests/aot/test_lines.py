"""The lines of frames. The oracle is what the unoptimised JIT prints for the same assembly."""

import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

import ilfate
from tests.conftest import ROOT

FRAME = re.compile(r"at Crashes\.(\S+?)[(\[].* in /src/crashes/Program.cs:line (\d+)")
SOURCE = (ROOT / "tests/fixtures/crashes/Program.cs").read_text().splitlines()
# The source is the oracle for these. The JIT of .NET 11 misplaces an `await` whose task has failed already.
MARKED = {line.rpartition(" ")[2]: number for number, line in enumerate(SOURCE, 1) if "// here: " in line}
FRAMEWORKS = ("net8.0", "net9.0", "net10.0", "net11.0")


def cases(text):
    return dict(part.split("\n", 1) for part in text.split("== ")[1:])


@pytest.fixture(scope="module", params=FRAMEWORKS)
def crashes(request, sdk_environment, tmp_path_factory):
    folder, framework = tmp_path_factory.mktemp("crashes") / "App", request.param
    shutil.copytree(ROOT / "tests/fixtures/crashes", folder)
    options = ["-r", "linux-x64", f"-p:SampleFramework={framework}", "-v", "q", "--disable-build-servers"]
    image = folder / f"bin/Release/{framework}/linux-x64/publish/Crashes"

    def run(*command, **variables):
        return subprocess.check_output(command, cwd=folder, env=sdk_environment | variables, text=True)

    run("dotnet", "publish", *options)
    plain = image.read_bytes()
    run(sys.executable, "-m", "ilfate", "publish", "--", *options)
    collected = folder / f"obj/Release/{framework}/linux-x64/ilfate"
    unrecorded = shutil.copytree(
        collected, folder.parent / "unrecorded", ignore=shutil.ignore_patterns("*.record")
    )
    recorded, jit = shutil.copytree(collected, folder.parent / "recorded"), folder.parent / "jit"
    is_same, log = image.read_bytes() == plain, run(image)
    if framework == "net11.0":
        run(
            "dotnet", "build", "-c", "Release", *options, "--self-contained", "-p:PublishAot=false", "-o", jit
        )
        command = [jit / "Crashes"]
    else:
        # This SDK has only the runtime of .NET 10, which runs older assemblies too.
        jit.mkdir()
        config = '{"runtimeOptions": {"framework": {"name": "Microsoft.NETCore.App", "version": "10.0.0"}}}'
        (jit / "Crashes.runtimeconfig.json").write_text(config)
        command = ["dotnet", jit / "Crashes.dll"]
    shutil.copytree(recorded / "il", jit, dirs_exist_ok=True)
    expected = run(
        *command,
        DOTNET_TieredCompilation="1",
        DOTNET_TC_BackgroundWorkerTimeoutMs="0",
        DOTNET_TC_CallCounting="0",
    )
    return SimpleNamespace(
        framework=framework,
        is_same=is_same,
        recorded=recorded,
        unrecorded=unrecorded,
        log=cases(log),
        expected=cases(expected),
    )


def judged(build, crashes):
    """Yield the case and the place of each frame, and the lines that the JIT has for its method."""
    for name, log in crashes.log.items():
        expected = FRAME.findall(crashes.expected[name])
        for frame in ilfate.symbolicate(build, log).frames:
            for place in (*frame.inlined, frame):
                if place.assembly == "Crashes":
                    shown = re.search(r"<(\w+)>(?:d|g__)", f"{place.type} {place.name}")
                    own = [
                        int(line)
                        for text, line in expected
                        if text.endswith("." + place.name.replace("+", "."))
                        or (shown and shown[1] in text)
                        or (place.name == "MoveNext" and ">d" in text)
                    ]
                    yield name, place, [MARKED[place.name]] if place.name in MARKED else own


def test_the_image_is_that_of_a_plain_publish(crashes):
    assert crashes.is_same
    assert "record" in ilfate.open_build(crashes.recorded).files


@pytest.mark.parametrize("kind", ["recorded", "unrecorded"])
def test_a_line_is_right_or_in_the_list(crashes, kind):
    assert len(crashes.log) >= 30
    frames = list(judged(ilfate.open_build(getattr(crashes, kind)), crashes))
    wrong = [
        (name, place.name, place.line or place.lines, lines)
        for name, place, lines in frames
        if set(lines).isdisjoint({place.line, *place.lines})
    ]
    assert wrong == []
    own = [place for _, place, _ in frames if place.name != "Run"]
    single = sum(place.line is not None for place in own) / len(own)
    # .NET 11 prints no offsets, and the sample makes most of its calls twice.
    assert single >= (0.75 if crashes.framework == "net11.0" else 0.9 if kind == "recorded" else 0.8)


def test_inlined_methods_get_frames_of_their_own(crashes):
    result = ilfate.symbolicate(crashes.recorded, crashes.log["inlined-twice"])
    (frame,) = [frame for frame in result.frames if frame.name == "TwoDeep"]
    assert [(place.name, place.line) for place in frame.inlined] == [
        (name, MARKED[name]) for name in ("Expression", "Twice")
    ]
    line = f"   at Crashes.Inlined::Twice(int) in /src/crashes/Program.cs:line {MARKED['Twice']} [inlined]\n"
    assert line in result.output.decode()


def test_what_the_runtime_hides_is_not_shown_as_inlined(crashes):
    log = crashes.log["await-stored"]
    output = ilfate.symbolicate(crashes.recorded, log).output.decode()
    assert output.count("at System.Runtime.") == log.count("at System.Runtime.")
