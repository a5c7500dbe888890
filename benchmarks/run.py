"""Time each command beside a peer, whole process, and print the ratios as Markdown.

Usage: run.py [--runs N] [--large] [WORD...]. Words choose the cases whose title holds them.
It needs Linux, xmllint, llvm-symbolizer, perf and the corpus (../shared, or ILFATE_SHARED).
It exits 1 on a miss.
"""

import argparse
import compileall
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from http.client import HTTPConnection
from pathlib import Path

ROOT = Path(__file__).parent.parent
TOOLS = Path(os.environ.get("ILFATE_SHARED", ROOT.parent / "shared")) / "tools"

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Case:
    title: str
    arguments: Command
    peer_title: str = ""
    peer: Sequence[Command] = ()
    """A case without one only has to finish."""
    ratio: float | None = None
    megabytes: int | None = None
    or_seconds: float = 0
    """A time that meets the goal whatever the ratio."""
    stdin: Path | None = None
    after: Command | None = None
    """What was asked before. Without it the cache is empty, and storing the tables counts."""


@cache
def corpus(entry: str) -> Path:
    return Path(subprocess.check_output([TOOLS / "corpus", entry], text=True).strip())


def one(entry: str, pattern: str) -> Path:
    return min(corpus(entry).glob(pattern))


def oracle(name: str) -> Path:
    return corpus("tools") / "bin" / name


def llvm(name: str) -> str:
    return shutil.which(f"{name}-19") or name


def xmllint(entry: str) -> tuple[str, list[Command]]:
    return "`xmllint --stream`, scan log", [
        ["xmllint", "--stream", "--noout", "--huge", one(entry, "obj/**/*.scan.dgml.xml")]
    ]


def seeded_addresses(symbols: Path, target: Path) -> Path:
    """Write 1,000 addresses that lie inside managed methods."""
    listing = subprocess.check_output([llvm("llvm-objdump"), "--syms", symbols], text=True).splitlines()
    rows = [line.split() for line in listing if " F __managedcode" in line]
    generator = random.Random(1)
    chosen = [int(row[0], 16) + generator.randrange(int(row[4], 16)) for row in generator.sample(rows, 1000)]
    target.write_text("".join(f"{address:#x}\n" for address in chosen))
    return target


def trimmed_shop(scratch: Path) -> Path:
    samples = shutil.copytree(TOOLS.parent / "samples", scratch / "samples", copy_function=shutil.copyfile)
    project = samples / "webapi"
    options = ["-r", "linux-x64", "-p:PublishAot=false", "-p:PublishTrimmed=true"]
    measure([sys.executable, "-m", "ilfate", "publish", "--", project, *options], None)
    return project


def profile_of_shop(program: str, scratch: Path) -> tuple[Command, Path]:
    """Sample shop while it serves requests. Return the `perf script` that prints it, and what that prints."""
    perf, data, script = (
        ["perf", "--buildid-dir", scratch / "ids"],
        scratch / "perf.data",
        scratch / "perf.txt",
    )
    with subprocess.Popen([program, "--urls", "http://127.0.0.1:0"], stdout=subprocess.PIPE) as server:
        assert server.stdout
        try:
            port = next(int(line.rpartition(b":")[2]) for line in server.stdout if b"listening on" in line)
            threading.Thread(target=deque, args=(server.stdout, 0), daemon=True).start()
            sampling = [
                "-e",
                "cpu-clock:u",
                "-F",
                "20000",
                "-m",
                "64M",
                "-g",
                "-N",
                "-q",
                "-p",
                str(server.pid),
            ]
            recorder = subprocess.Popen([*perf, "record", *sampling, "-o", data, "sleep", "27"])
            with closing(HTTPConnection("127.0.0.1", port)) as client:
                while recorder.poll() is None:
                    client.request("GET", "/orders")
                    client.getresponse().read()
        finally:
            server.kill()
    command = [*perf, "script", "-i", data, "--no-inline"]
    script.write_bytes(subprocess.check_output(command))
    return command, script


def second_questions(entry: str, subjects: dict[str, tuple[str, str]], *goals: float) -> Iterator[Case]:
    build, name = corpus(entry), entry.partition("-")[0]
    for command, (first, second) in subjects.items():
        title, after = f"A second `{command}` on {name}", [command, build, first]
        yield Case(title, [command, build, second], *xmllint(entry), *goals, after=after)


def usual_cases(scratch: Path, is_wanted: Callable[[str], bool]) -> Iterator[Case]:
    """An input that takes long to make is made only if its case is wanted."""
    shop, grown, peer = corpus("shop-net10"), corpus("shop-net10-v2"), xmllint("shop-net10")
    subjects = {
        "methods": ("Program::*", "ShopJson::*"),
        "why": ("System.Text.Json.JsonSerializer::*", "System.Text.RegularExpressions!*"),
        "size": ("System.Text.Json!*", "System.Linq.Enumerable"),
        "show": ("Program::<Main>$(string[])", "ShopJson::OrderPropInit"),
    }
    yield from second_questions("shop-net10", subjects, 0.2)
    yield Case("The first `methods` on shop", ["methods", shop], *peer, 0.45)
    yield Case("The first `why` on shop", ["why", shop, subjects["why"][0]], *peer, 0.45, 300)
    yield Case("The first `why` on shop, inlined CoreLib", ["why", shop, "System.Math::Max"], *peer)
    yield Case("`methods --all --json` on shop", ["methods", shop, "--all", "--json"], *peer, 3.0, 600)
    page: Command = ["report", grown, "--baseline", shop, "-o", scratch / "shop.html"]
    yield Case("`report` on shop-v2 with a baseline", page, *xmllint("shop-net10-v2"), 5.0)

    mstats = [
        shutil.copy(one(entry.name, "obj/**/*.mstat"), scratch / f"{entry.name}.mstat")
        for entry in (shop, grown)
    ]
    dumps: list[Command] = [[oracle("mstatdump"), mstat] for mstat in mstats]
    yield Case("`diff` of shop's two mstats", ["diff", *mstats], "`mstatdump` on both", dumps, 1.5)
    stripped = shutil.copy(one("shop-net10", "bin/**/publish/Shop"), scratch)
    yield Case(
        "Naming the stripped shop", ["methods", stripped, "--all", "--json"], "`mstatdump`", dumps[:1], 4.0
    )

    symbols = one("shop-net10", "bin/**/publish/Shop.dbg")
    addresses = seeded_addresses(symbols, scratch / "addresses.txt")
    symbolizer: list[Command] = [[llvm("llvm-symbolizer"), "--obj", symbols]]
    arguments: Command = ["symbolicate", shop, "--base", "0", "--exact"]
    for title, ratio, after in (("", 4.0, None), (", again", 1.3, arguments)):
        title = f"`symbolicate`, 1,000 addresses{title}"
        yield Case(title, arguments, "`llvm-symbolizer`", symbolizer, ratio, stdin=addresses, after=after)

    if is_wanted(title := "`symbolicate`, a profile of shop"):
        printing, script = profile_of_shop(stripped, scratch)
        title += ", {:,} frames".format(script.read_bytes().count(b"\n\t"))
        yield Case(title, ["symbolicate", shop, script], "`perf script`", [printing], 5.0, 400)

    if is_wanted(title := "The first `why` on trimmed shop"):
        trimmed = trimmed_shop(scratch)
        log: Command = ["xmllint", "--stream", "--noout", "--huge", min(trimmed.glob("obj/**/*.dgml"))]
        arguments = ["why", trimmed, subjects["why"][0]]
        yield Case(title, arguments, "`xmllint --stream`, trimmer's log", [log], 1.0, or_seconds=1.5)

    for command, name in (("jit", "csc-net10"), ("inlining", "csc-opt-net10")):
        trace = one("traces-large", f"**/{name}.nettrace")
        dump: list[Command] = [[oracle("tracedump"), "dump", trace]]
        yield Case(
            f"`{command} --summary` of {name}",
            [command, "--summary", trace],
            "`tracedump dump`",
            dump,
            1.0,
            300,
        )

    roslyn = min(Path(os.environ["DOTNET_ROOT"]).glob("sdk/*/Roslyn/bincore"))
    assemblies = [
        roslyn / f"{name}.dll" for name in ("csc", "Microsoft.CodeAnalysis", "Microsoft.CodeAnalysis.CSharp")
    ]
    yield Case(
        "`calls` on csc.dll",
        ["calls", assemblies[0]],
        "`ildump`",
        [[oracle("ildump"), *assemblies]],
        14.0,
        1024,
    )


def large_cases(scratch: Path) -> Iterator[Case]:
    build, peer = corpus("compiler-net10"), xmllint("compiler-net10")
    csharp = "Microsoft.CodeAnalysis.CSharp"
    subjects = {
        "methods": (f"{csharp}.Binder::*", f"{csharp}.SyntaxFacts::*"),
        "why": ("System.Text.RegularExpressions!*", f"{csharp}.Binder::BindAssignment"),
        "size": ("System.Linq!*", f"{csharp}.Binder"),
        "show": (f"{csharp}.Binder::BindAssignment", f"{csharp}.Binder::BindAwait"),
    }
    yield from second_questions("compiler-net10", subjects, 0.04, 300)
    yield Case("The first `methods` on compiler", ["methods", build], *peer, 0.35, 900)
    yield Case("The first `why` on compiler", ["why", build, subjects["why"][0]], *peer, 0.5, 1536)
    yield Case("The first `size` on compiler", ["size", build], *peer)
    yield Case("`diff` from shop to compiler", ["diff", corpus("shop-net10"), build], *peer, 0.5, 1229)
    addresses = seeded_addresses(one("compiler-net10", "bin/**/publish/*.dbg"), scratch / "large.txt")
    yield Case("`symbolicate` on compiler", ["symbolicate", build, "--base", "0", "--exact"], stdin=addresses)
    yield Case("`pack` on compiler", ["pack", build, "-o", scratch / "compiler.zip"])
    yield Case("`report` on compiler", ["report", build, "-o", scratch / "compiler.html"], *peer, 1.5, 1536)


def measure(command: Command, stdin: Path | None) -> tuple[float, int]:
    """Return the wall time in seconds and the peak resident memory in MB."""
    with (stdin or Path(os.devnull)).open("rb") as source, tempfile.TemporaryFile() as messages:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdin=source, stdout=subprocess.DEVNULL, stderr=messages)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        if status:
            messages.seek(0)
            sys.exit(f"{command} failed:\n{messages.read().decode()}")
    return seconds, usage.ru_maxrss >> 10


_slow_peers: dict[Command, float] = {}


def peer_time(command: Command, stdin: Path | None) -> float:
    """One that takes many seconds is steady enough to be run once."""
    seconds = _slow_peers.get(command) or measure(command, stdin)[0]
    return _slow_peers.setdefault(command, seconds) if seconds > 10 else seconds


def report(case: Case, runs: int) -> bool:
    """Print one row. The two sides take turns, so that both meet the same machine."""
    ours, theirs, peak = [], [], 0
    for _ in range(runs):
        theirs.append(sum(peer_time(tuple(command), case.stdin) for command in case.peer))
        with tempfile.TemporaryDirectory() as os.environ["ILFATE_CACHE"]:
            for arguments in filter(None, (case.after, case.arguments)):
                seconds, megabytes = measure([sys.executable, "-m", "ilfate", *arguments], case.stdin)
        ours.append(seconds)
        peak = max(peak, megabytes)
    time_taken, their_time = statistics.median(ours), statistics.median(theirs)
    met = case.ratio is None or time_taken <= max(case.ratio * their_time, case.or_seconds)
    met &= peak <= (case.megabytes or peak)
    speed = case.ratio and f"{case.ratio:g}x" + f" or {case.or_seconds:g} s" * bool(case.or_seconds)
    goals = filter(None, (speed, case.megabytes and f"{case.megabytes:,} MB"))
    compared = (f"{their_time:.2f} s", f"**{time_taken / their_time:.2f}x**") if case.peer else ("", "")
    cells = case.title, f"{time_taken:.2f} s", f"{peak:,} MB", case.peer_title, *compared, ", ".join(goals)
    print(f"| {' | '.join(cells)}{' (missed)' * (not met)} |", flush=True)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--large", action="store_true", help="the 89 MB program instead, which takes minutes to build"
    )
    args = parser.parse_args()

    def is_wanted(title: str) -> bool:
        return all(word in title for word in args.words)

    script = 'eval "$("$0" libraries)" && env -0'
    settings = subprocess.check_output(["sh", "-c", script, TOOLS / "sdk"], text=True)
    os.environ.update(pair.split("=", 1) for pair in settings.split("\0") if "=" in pair)
    # An installed package is compiled once; a checkout may never have been.
    compileall.compile_dir(ROOT / "src", quiet=1)
    print("| Case | Time | Memory | Peer | Its time | Ratio | Goal |\n|---|---:|---:|---|---:|---:|---|")
    with tempfile.TemporaryDirectory() as scratch:
        cases = large_cases(Path(scratch)) if args.large else usual_cases(Path(scratch), is_wanted)
        results = [report(case, args.runs) for case in cases if is_wanted(case.title)]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
