"""The examples in the README, the manual and each command's help."""

import re
import shlex
import shutil

import pytest

import ilfate
from ilfate.cli.main import COMMANDS, command_parser, parse
from tests.commands import workspace
from tests.conftest import ROOT, Result

PAGES = [ROOT / "README.md", ROOT / "ARCHITECTURE.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return [
        pytest.param(found[1], id=f"{page.name}:{number}")
        for page in PAGES
        for number, found in enumerate(
            re.finditer(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
        )
    ]


SESSIONS = [
    pytest.param(block.id.partition(":")[0], line, shown, id=f"{block.id}:{number}")
    for block in blocks("console")
    for number, (line, shown) in enumerate(
        re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.values[0].replace("\\\n", " "), re.MULTILINE)
    )
]
# No bundled trace can stand for these runs.
INLINING, PRECOMPILED = "-- dotnet Shapes.dll", "-- publish/Fates"
BUNDLED = [each for each in SESSIONS if not each.values[1].endswith((INLINING, PRECOMPILED))]
# Where an example is run, by the first of these that its page's name or its command holds.
FOLDERS = {
    "check.md": "plugins",
    "startup.md": "plugins",
    "readytorun.md": "fates-net10-r2r/App",
    "show.md": "fates-net10/App",
}


def arguments_of(line):
    """Return the words of each `ilfate` command on a line of shell."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars="|<>&;")
    lexer.whitespace_split = True
    commands = [[]]
    for word in lexer:
        commands.append([]) if set(word) <= set("|<>&;") else commands[-1].append(word)
    return [words[1:] for words in commands if words[:1] == ["ilfate"]]


@pytest.mark.parametrize("name", COMMANDS)
def test_the_examples_in_help_are_valid(name):
    examples = [words for line in command_parser(name).epilog.splitlines() for words in arguments_of(line)]
    assert name in [parse(words) and words[0] for words in examples]


@pytest.mark.parametrize(("page", "line", "shown"), SESSIONS)
def test_the_manual_s_commands_are_valid(page, line, shown):
    assert line.startswith("dotnet ") or [parse(words).run for words in arguments_of(line)]


@pytest.fixture(scope="module")
def inputs(bundled, tmp_path_factory):
    """The bundled builds, some also under the names that the manual gives them."""
    folder = workspace(bundled, tmp_path_factory.mktemp("docs") / "inputs")
    for name, source in {"old": "fates-net10", "new": "fates-net10-v2", "src": "fates-net10"}.items():
        shutil.copytree(folder / source, folder / name)
    shutil.copy(folder / "fates-net10/oracle/logs/unhandled.txt", folder / "crash.log")
    shutil.copy(folder / "plugins/Metadata.nettrace", folder / "plugins/run.nettrace")
    return folder


def assert_shown(result, shown):
    """Spacing is free, and a line of dots stands for any text. Lines of stderr may be left out."""
    notes = re.findall(r"^ilfate: .*\n", shown, re.MULTILINE)
    assert [note for note in notes if note not in result.err] == []
    pieces = re.split(r"^ *\.\.\.\n", re.sub(r"(?m)^ilfate: .*\n", "", shown), flags=re.MULTILINE)
    # On Windows a pipe gets other bars.
    printed, *pieces = (" ".join(re.sub("[#█-▏]", "", text).split()) for text in (result.out, *pieces))
    assert re.fullmatch(".*".join(map(re.escape, pieces)), printed), result.out + result.err


@pytest.mark.parametrize(("page", "line", "shown"), [each for each in BUNDLED if each.values[2]])
def test_the_manual_shows_what_is_printed(page, line, shown, run, inputs, bare_machine, monkeypatch):
    monkeypatch.chdir(
        inputs / next((folder for key, folder in FOLDERS.items() if key in f"{page} {line}"), "")
    )
    line = re.sub(r"-- dotnet (\S+)/Plugins.dll (\w+)", recording, line)
    [words] = arguments_of(line)
    if words[0] == "methods" and "--trace" in words:
        words += ["--jit-reference", "bin/Debug/net10.0"]
    assert_shown(run(*words), shown)


def recording(launch):
    """Return the arguments that read a bundled trace of the very run that an example launches."""
    folder, argument = launch.groups()
    if launch.string.startswith("ilfate jit"):
        return f"jit.nettrace --reference {folder}"
    return f"--trace {argument}.nettrace --jit-reference {folder}"


def test_the_example_of_inlining(run, corpus):
    [(_, line, shown)] = [each.values for each in SESSIONS if INLINING in each.values[1]]
    [words] = arguments_of(line.removesuffix(INLINING))
    assert_shown(run(*words, corpus("traces") / "shapes-net10.nettrace"), shown)


@pytest.mark.usefixtures("sdk")
def test_the_example_of_a_precompiled_program(run, inputs, monkeypatch):
    monkeypatch.chdir(inputs / "fates-net10-r2r/App/bin/Release/net10.0/linux-x64")
    [(_, line, shown)] = [each.values for each in SESSIONS if PRECOMPILED in each.values[1]]
    result = run(*arguments_of(line)[0])
    assert_shown(Result(result.status, result.err, ""), shown)


@pytest.mark.parametrize("block", blocks("python"))
def test_python_examples_run(block, run, capfd, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert run("demo", "--copy").status == 0
    before = set(tmp_path.iterdir())
    exec(block, {})
    assert capfd.readouterr().out or set(tmp_path.iterdir()) - before


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in set(re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))):
        target = page.parent / name if name else page
        assert target.exists(), name
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8")) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]


def test_the_readme_lists_every_page_and_the_library_page_every_name():
    readme, library = (ROOT / "README.md").read_text("utf-8"), (ROOT / "docs/library.md").read_text("utf-8")
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in readme] == []
    assert [name for name in ilfate.__all__ if not re.search(rf"`{name}\b", library)] == []


def test_the_architecture_names_only_what_exists():
    paths = re.findall(
        r"`((?!tests|docs)[a-z]+/[\w/.]*)`",
        PAGES[1].read_text("utf-8"),
    )
    assert len(paths) > 30
    assert [path for path in paths if not (ROOT / "src/ilfate" / path).exists()] == []
