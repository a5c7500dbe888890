"""A budget passes only on a whole trace, and a saved trace holds no arguments."""

import pytest

import ilfate
from ilfate.formats.nettrace.saving import saved_form
from tests.jit.writer import PID, Row, compiled, module, text, write

ROWS = [*module(1, "App"), *compiled(1, "App.A::Run", 1), *compiled(2, "App.A::Stop", 3)]
LOST = [*ROWS, *compiled(3, "App.A::Lost", 5, dropped=True), *compiled(4, "App.A::Last", 7)]


@pytest.mark.parametrize(
    ("content", "reason"), [(write(ROWS)[:-1], "cut off"), (write(LOST), "dropped")], ids=["cut", "lost"]
)
@pytest.mark.parametrize("options", [(), ("--match", "Run"), ("--match", "Lost")])
def test_an_incomplete_trace_meets_no_budget(run, trace_file, content, reason, options):
    result = run("jit", trace_file(content), "--budget", "methods=99", "--json", *options)
    [budget] = result.json["budgets"]
    assert (result.status, budget["passed"]) == (1, False)
    assert reason in budget["detail"]


def test_the_library_is_as_strict(trace_file):
    def passes(content, patterns=()):
        selected = ilfate.MethodFilter(patterns).select(ilfate.read_trace(trace_file(content)).compilations)
        return ilfate.JitBudget("methods=99").check(ilfate.JitSummary.of(selected)).passed

    assert passes(ROWS) and passes(ROWS, ["Run"])
    assert not (passes(LOST) or passes(write(ROWS)[:-1]) or passes(ROWS, ["Rnu"]))


@pytest.mark.parametrize("patterns", [["App.A::Rnu"], ["Run", "Stpo"]])
def test_a_mistyped_pattern_meets_no_budget(run, trace_file, patterns):
    options = [word for pattern in patterns for word in ("--match", pattern)]
    assert patterns[-1] in run("jit", trace_file(ROWS), "--budget", "methods=99", *options).refusal(3)


def test_processes_of_one_file_are_kept_apart(trace_file):
    """Both use the same module and method ids, as two runtimes may."""
    other = [*module(1, "Tool"), *compiled(1, "Tool.B::Go", 2)]
    for row in other:
        row.thread, row.process = 2, PID + 1
    trace = ilfate.read_trace(trace_file(sorted([*ROWS, *other], key=lambda row: row.at), 6))
    found = [
        (each.process, each.method.assembly, each.method.name, each.first) for each in trace.compilations
    ]
    assert found == [(PID, "App", "Run", True), (PID + 1, "Tool", "Go", True), (PID, "App", "Stop", True)]


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("/usr/bin/dotnet /app/App.dll --password hunter2", "/usr/bin/dotnet /app/App.dll"),
        ('"C:\\My Apps\\App.exe" hunter2.dll', '"C:\\My Apps\\App.exe"'),
        ("./App 😀unter2", "./App"),
    ],
)
@pytest.mark.parametrize("chunk", [7, 1 << 20])
def test_arguments_are_blanked(trace_file, line, kept, chunk):
    data = write([Row(1, text(line, "Linux", "x64"), 0, provider="Microsoft-DotNETCore-EventPipe"), *ROWS])
    saved = b"".join(saved_form("t", (data[at : at + chunk] for at in range(0, len(data), chunk))))
    assert len(saved) == len(data) and "unter2".encode("utf-16-le") not in saved
    assert ilfate.read_trace(trace_file(saved)).command_line == kept
