"""Finding the image and the symbol file of a corpus entry without the product's own search."""

from dataclasses import dataclass
from pathlib import Path

from ilfate.base.files import DiskFile
from ilfate.formats.binaries import open_image, open_symbols

TARGETS = ["fates-net8", "fates-net9", "fates-net10", "fates-net11"]
TARGETS += ["fates-net10-arm64", "fates-net10-win", "fates-net10-mac"]


@dataclass
class NativeFiles:
    image_path: Path
    symbols_path: Path
    mstat_path: Path | None

    def open(self):
        image = open_image(DiskFile(self.image_path).buffer)
        return image, open_symbols(DiskFile(self.symbols_path).buffer, base=image.base)


def native_files(folder):
    if (folder / "ilc.exe").exists():
        return NativeFiles(folder / "ilc.exe", folder / "ilc.pdb", None)
    (response,) = folder.glob("**/*.ilc.rsp")
    (publish,) = folder.glob("**/publish")
    name = response.name.removesuffix(".ilc.rsp")
    images = [publish / name, publish / f"{name}.exe"]
    symbols = [f"{name}.dbg", f"{name}.dSYM/Contents/Resources/DWARF/{name}", f"{name}.pdb"]
    return NativeFiles(
        next(path for path in images if path.exists()),
        next(publish / path for path in symbols if (publish / path).exists()),
        next(response.parent.glob("*.mstat"), None),
    )
