# PyInstaller's recipe. The program is a folder, since a single file would unpack itself at every start.
import sys
from importlib.util import find_spec
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata

# ilfate imports each command by its name, and these libraries import their parts that way too.
package = Path(find_spec("ilfate").origin).parent
modules = [
    ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in package.rglob("*.py")
]
modules += collect_submodules("rich") + collect_submodules("textual", lambda name: "demo" not in name)
modules += ["mcp.server.stdio"]

analysis = Analysis(
    ["launcher.py"],
    hiddenimports=modules,
    # The cache tells one ilfate from another by its sources, so they come along.
    datas=collect_data_files("ilfate", include_py_files=True)
    + collect_data_files("textual")
    + copy_metadata("mcp", recursive=True)
    + copy_metadata("textual"),
    # GNU readline is under the GPL.
    excludes=["readline", "tkinter", "setuptools", "pkg_resources", "_distutils_hack"],
)
if sys.platform == "linux":
    # These links only repeat libraries that are found where they lie, and a NuGet package cannot hold a link.
    analysis.datas = [entry for entry in analysis.datas if entry[2] != "SYMLINK"]
    analysis.binaries = [entry for entry in analysis.binaries if entry[2] != "SYMLINK"]

program = EXE(PYZ(analysis.pure), analysis.scripts, exclude_binaries=True, name="ilfate", upx=False)
COLLECT(program, analysis.binaries, analysis.datas, name="ilfate", upx=False)
