import shutil
from functools import cache

import pytest

TRIMMED = "-p:PublishTrimmed=true"
PIVOT = "Release/net10.0/linux-x64"


@pytest.fixture(scope="session")
def publish(shared, sdk_environment, spawn, tmp_path_factory):
    """Return the project's folder of a sample after `ilfate publish`. Copy it before you change it."""

    @cache
    def call(sample, *properties):
        root = tmp_path_factory.mktemp(sample) / "src"
        shutil.copytree(shared / "samples" / sample, root)
        shutil.copy(shared / "samples/Directory.Build.props", root)
        project = root / "App" if (root / "App").exists() else root
        options = "-r", "linux-x64", "-v", "q", "--disable-build-servers", "-p:PublishAot=false"
        result = spawn("publish", "--", project, *options, *properties, env=sdk_environment)
        assert result.status == 0, result.out + result.err
        return project

    return call


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
