"""Real publishes of the fates sample, shared by the tests of `publish`, `why` and retained sizes."""

import re
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from ilfate.aot.publishing import publish_targets

NATIVE = "App/obj/Release/net10.0/linux-x64/native"
COLLECTED = "App/obj/Release/net10.0/linux-x64/ilfate"
_ARGUMENTS = ("App", "-r", "linux-x64", "--disable-build-servers", "-p:SampleVariant=V2")
_OWN_HOOK = """<Project><Target Name="Own" AfterTargets="Publish">
<Message Importance="high" Text="the project's own hook ran" /></Target></Project>"""
_SECOND_USER = """
internal static class Store
{
    [MethodImpl(NoInlining)]
    public static bool Load(string text) => System.Text.RegularExpressions.Regex.IsMatch(text, "^c+$");
}
"""


@pytest.fixture(scope="session")
def published(shared, sdk_environment, spawn, tmp_path_factory):
    """The sample with its use of `Regex` and without `PublishAot`, after `ilfate publish --prove-inlining`.

    `folder` is a copy of the collected folder; `root` is the project's, which later fixtures change.
    """
    base = tmp_path_factory.mktemp("published")
    root = base / "the sample é"
    shutil.copytree(shared / "samples/fates", root)
    (root / "own.targets").write_text(_OWN_HOOK)
    hook = "<CustomAfterMicrosoftCommonTargets>$(MSBuildThisFileDirectory)own.targets</CustomAfterMicrosoftCommonTargets>"  # noqa: E501
    props = (shared / "samples/Directory.Build.props").read_text()
    (root / "Directory.Build.props").write_text(props.replace("<Nullable>", f"{hook}<Nullable>"))

    project = root / "App/Fates.csproj"
    project.write_text(re.sub("<PublishAot.*", "", project.read_text()))
    unpublished = project.read_bytes()

    def publish(*options):
        result = spawn("publish", *options, "--", *_ARGUMENTS, cwd=root, env=sdk_environment)
        assert result.status == 0, result.out + result.err
        return result

    result = publish("--prove-inlining")
    folder = shutil.copytree(root / COLLECTED, base / "collected")
    return SimpleNamespace(root=root, folder=folder, project=unpublished, result=result, publish=publish)


@pytest.fixture(scope="session")
def republished(published, sdk_environment):
    """Three more publishes. `folder` is by dotnet alone, once `Store::Load` uses `Regex` too."""
    root = published.root
    unchanged = published.publish()
    (root / NATIVE / "Fates.mstat").write_bytes(b"left by another build")
    after_damage = published.publish()
    restored = (root / COLLECTED / "Fates.mstat").read_bytes()

    source = root / "App/Program.cs"
    text = source.read_text("utf-8").replace("Growth.Run(args);", 'Growth.Run(args); Store.Load("c");')
    source.write_text(text + _SECOND_USER, "utf-8")
    (root / "printed.targets").write_text(publish_targets(), "utf-8")
    folder = shutil.copytree(published.folder, root.parent / "twice")
    (folder / "notes.txt").touch()
    (folder / "il/Gone.dll").touch()
    hook = f"-p:CustomBeforeDirectoryBuildProps={root / 'printed.targets'}"
    command = ["dotnet", "publish", *_ARGUMENTS, "-p:PublishAot=true", hook, f"-p:IlfateOutputPath={folder}"]
    subprocess.run(command, cwd=root, env=sdk_environment, check=True)
    return SimpleNamespace(folder=folder, unchanged=unchanged, after_damage=after_damage, restored=restored)
