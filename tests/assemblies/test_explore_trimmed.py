"""The terminal application on a trimmed build. It is here to share the publish with the other tests."""

import re

from tests.assemblies.conftest import TRIMMED
from tests.views.test_explore import Reader, piloted


@piloted
async def test_a_trimmed_method_is_shown_before_and_after(publish):
    async with Reader(publish("fates", TRIMMED), size=(150, 24)) as reader:
        await reader.enter("slash", "Plain.Compiled")
        assert re.search(r"Fates.Program::Main.* at Program.cs:14", reader.details)
        await reader.press("tab")
        await reader.go_to("Fates.Program::Main(string[])  at")
        await reader.press("enter", "c")
        _, before, after = ("\n".join(each.text for each in sheet.lines) for sheet in reader.app.sheets)
        assert re.search(r"^-\w+ call System.OperatingSystem::IsWindows", before, re.MULTILINE)
        assert "IsWindows" not in after
        assert "Native::getpid" in after
