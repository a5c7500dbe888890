"""The standalone program's entry point. It undoes what PyInstaller would hand down to dotnet and the rest."""

import os
import runpy
import sys
from pathlib import Path

home = Path(sys._MEIPASS)

for name in [name for name in os.environ if name.startswith("_PYI_")]:
    del os.environ[name]
if sys.platform == "win32":
    import ctypes

    os.add_dll_directory(str(home))
    ctypes.WinDLL("kernel32").SetDllDirectoryW(None)
elif sys.platform == "linux":
    del os.environ["LD_LIBRARY_PATH"]
    if "LD_LIBRARY_PATH_ORIG" in os.environ:
        os.environ["LD_LIBRARY_PATH"] = os.environ.pop("LD_LIBRARY_PATH_ORIG")

# `jit` starts its janitor with `sys.executable`, which here is this program.
if sys.argv[1:4] == ["-I", "-S", str(home / "ilfate/jit/janitor.py")]:
    del sys.argv[:3]
    runpy.run_module("ilfate.jit.janitor", run_name="__main__")
else:
    from ilfate.cli.main import main

    sys.exit(main())
