"""Numbers that are more than a count. JSON has both kinds as hexadecimal text."""

from typing import Annotated, TypeAlias

ADDRESS = "address"
Address: TypeAlias = Annotated[int, ADDRESS]
"""A virtual address, as linked."""


class Token(int):
    """A metadata token: a table in the top byte, and a row number in the rest."""

    __slots__ = ()

    @property
    def text(self) -> str:
        return f"{self:#010x}"
