import pytest

from ilfate.base.errors import InputError
from ilfate.formats.mda_config import Match, read_mda_config
from tests.fuzzing import fuzz

TEXT = """
<?xml version="1.0"?>
<MDACONFIG><assistants><JitCompilationStart Enable="True"><methods>
<match name="&lt;Main&gt;$" module="App"/><match name="Off" enable="0"/>
</methods></JitCompilationStart></assistants></MDACONFIG>"""


def test_letter_case_and_leading_blank_lines_do_not_matter():
    assert read_mda_config(TEXT, "f").matches == (Match("<Main>$", "App", False, 4),)


@pytest.mark.parametrize("entity", ['"Main"', 'SYSTEM "secret.txt"'])
def test_entities_are_never_expanded(entity):
    with pytest.raises(InputError, match=r"line 1: .*DOCTYPE"):
        read_mda_config(f'<!DOCTYPE mdaConfig [<!ENTITY e {entity}>]><mdaConfig a="&e;"/>', "f")


def test_deep_nesting_is_refused():
    with pytest.raises(InputError, match="nested too deeply"):
        read_mda_config("<a>" * 100_000, "f")


def test_damaged_files():
    fuzz(TEXT.encode(), lambda data: read_mda_config(data.decode("latin-1"), "f"), rounds=500)
