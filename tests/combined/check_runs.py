"""Building and tracing samples, for the tests of `check` and `methods --unused`."""

import shutil
import subprocess
from pathlib import Path

from tests.conftest import QUICK

TRIALS = Path(__file__).parent.parent / "fixtures/trials"
BROKEN = ("async", "interface", "cast", "delegate", "property", "virtual", "type", "method", "list")
OUTPUT = "bin/Release/net10.0/linux-x64"
_SIDECARS = ("-p:IlcGenerateMstatFile=true", "-p:IlcGenerateDgmlFile=true")
_NO_SYMBOLS = ("-p:NativeDebugSymbols=false", "-p:StripSymbols=false")


class Workshop:
    """Copies samples, and builds and runs them with the SDK."""

    def __init__(self, shared, environment, folder):
        self.shared, self.environment, self.folder = shared, environment, folder

    def copy(self, source, name):
        root = shutil.copytree(source, self.folder / name)
        shutil.copy(self.shared / "samples/Directory.Build.props", root)
        return root

    def run(self, *command, **variables):
        environment = self.environment | variables
        return subprocess.run(command, env=environment, capture_output=True, text=True, cwd=self.folder)

    def dotnet(self, *arguments):
        done = self.run("dotnet", *arguments, "--disable-build-servers", **QUICK)
        assert done.returncode == 0, done.stdout
        return done.stdout

    def publish(self, project, *, symbols=True):
        return self.dotnet(
            "publish", project, "-r", "linux-x64", *_SIDECARS, *(() if symbols else _NO_SYMBOLS)
        )

    def record(self, name, *command, **variables):
        """Record as other tools do: without inlining events or the arguments of generic methods."""
        path = self.folder / f"{name}.nettrace"
        done = self.run(
            "dotnet",
            *command,
            DOTNET_EnableEventPipe="1",
            DOTNET_EventPipeOutputPath=str(path),
            DOTNET_EventPipeConfig="Microsoft-Windows-DotNETRuntime:0x18:5",
            **variables,
        )
        assert done.returncode == 0, done.stderr
        return path
