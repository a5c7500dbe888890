"""A use of every command, on the bundled builds. Paths start at the folder that `workspace` lays out."""

import shlex
import shutil
from pathlib import Path

import ilfate.demo
from tests.conftest import ROOT, SAMPLES, settle

_JIT = "plugins/bin/Debug/net10.0"
_LINES = {
    "methods": "methods fates-net10",
    "methods-folded": "methods fates/App Fates.Folded::* Fates.Box::* --sort name",
    "methods-readytorun": "methods fates-net10-r2r Fates.Plain::*",
    "methods-unused": f"methods plugins --unused --trace plugins/Metadata.nettrace --jit-reference {_JIT}",
    "show": "show till.zip Till.Receipt::Print",
    "show-inlined": "show fates-net10 Fates.Plain::InlinedTwoDeep",
    "show-recorded": "show till.zip Till.Money::Plus",
    "show-readytorun": "show fates-net10-r2r Fates.Plain::Compiled",
    "symbolicate": "symbolicate till.zip crash.txt",
    "symbolicate-gdb": "symbolicate fates-net10-notrace fates-net10-notrace/oracle/logs/gdb.txt",
    "size": "size fates-net10 --budget max=9mb",
    "size-methods": "size fates-net10 Fates.Box::* Fates.Generated::* --by type,method",
    "size-sections": "size till.zip --by section",
    "size-inlinees": "size till.zip Till::* --by inlinee",
    "size-readytorun": "size fates-net10-r2r --by kind",
    "size-retained": "size plugins --retained",
    "why": "why fates-net10 Fates.Circle::Area",
    "why-type": "why fates-net10-v2 System.Text.RegularExpressions.Regex",
    "why-full": "why plugins Plugins.Program::Invoke",
    "why-trimmed": "why fates-net10 Fates.Library::Unused",
    "diff": "diff fates-net10 fates-net10-v2 --budget growth=1%",
    "jit": f"jit plugins/jit.nettrace --match Plugins::* --callers --budget methods=99 --reference {_JIT}",
    "jit-by": f"jit plugins/jit.nettrace --by caller --by generic --reference {_JIT}",
    "diff-traces": "diff plugins/Csv.nettrace plugins/Metadata.nettrace",
    "inlining": f"inlining plugins/inlining.nettrace --match Plugins::* --reference {_JIT}",
    "inlining-build": "inlining till.zip Till.Receipt::Print",
    "calls": "calls Rules.dll --dead --why ImplementedByBase.B::M",
    "calls-build": "calls --build plugins",
    "check": "check plugins --trace plugins/Csv.nettrace --trace plugins/Generic.nettrace"
    f" --jit-reference {_JIT}",
}
USES = {name: shlex.split(line) for name, line in _LINES.items()}


def workspace(bundled, folder):
    """Copy every bundled input into one folder, with its times."""
    shutil.copytree(Path(ilfate.demo.__file__).parent, folder)
    shutil.copytree(ROOT / "tests/fixtures/calls/built", folder, dirs_exist_ok=True)
    for name in ("fates", "plugins"):
        shutil.copytree(bundled(name), folder / name)
    for name in SAMPLES:
        shutil.copytree(bundled("samples") / name, folder / name)
    settle()
    return folder
