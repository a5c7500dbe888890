import pytest

from ilfate.base.errors import InputError
from ilfate.formats.host_config import RuntimeConfig, read_host_file

COMMENTED = r"""// "written" by hand
{ "runtimeOptions": { /* two
    lines */ "configProperties": {
      "url": "http://host/*a*/", // not a "comment"
      "quoted": "\"//\\" /**/ } } } // the end"""


def test_comments_are_skipped_but_not_within_strings():
    options = read_host_file(COMMENTED, "App.runtimeconfig.json", RuntimeConfig).runtime_options
    assert options.config_properties == {"url": "http://host/*a*/", "quoted": '"//\\'}


@pytest.mark.parametrize(
    "text", ["", "[]", '{"runtimeOptions": 1}', "/* " * 100_000, '"\\' * 100_000], ids=len
)
def test_what_the_host_would_refuse_is_named(text):
    with pytest.raises(InputError, match=r"App\.runtimeconfig\.json"):
        read_host_file(text, "App.runtimeconfig.json", RuntimeConfig)
