"""The list of digests that `ilfate.targets` writes last into its folder, in the format of `sha256sum`."""

import re

from ilfate.base.errors import InputError
from ilfate.base.files import InputFile
from ilfate.base.gzips import as_stored


class Seal:
    """A file is one of the sealed set if its digest is listed, whatever it is called now.

    A log that is kept packed is listed twice: as it is stored and, in a comment, as the compiler wrote it.
    """

    def __init__(self, file: InputFile) -> None:
        self.name = file.name
        self._digests = set(re.findall(r"(?m)^[ \t#]*([0-9a-f]{64}) ", file.text().lower()))
        if not self._digests:
            raise InputError(file.label, "not a list of digests", "publish again")

    def __contains__(self, file: InputFile) -> bool:
        return any(each.buffer.digest() in self._digests for each in dict.fromkeys((as_stored(file), file)))
