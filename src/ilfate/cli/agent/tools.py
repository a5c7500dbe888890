"""The tools. Each is a class: its docstring describes it, its fields are its arguments, and `ask` answers."""

from typing import Annotated, ClassVar, Literal, TypeAlias

from msgspec import Meta, Struct

from ilfate.base.answers import Document
from ilfate.build import Build
from ilfate.cli.agent.builds import OpenBuilds
from ilfate.cli.build_options import BUILD_HELP
from ilfate.index.model import Fate
from ilfate.queries.check.analysis import check_traces
from ilfate.queries.check.results import CheckResult
from ilfate.queries.inlining import BuildInlining, inlining_of
from ilfate.queries.methods import MethodListing, list_methods
from ilfate.queries.show.details import show_methods
from ilfate.queries.show.results import ShownMethods
from ilfate.queries.size.diff import SizeDiff, diff_builds
from ilfate.queries.size.levels import Level
from ilfate.queries.size.report import SizeReport, measure_size
from ilfate.queries.size.retained import RetainedSizes, rank_retained
from ilfate.queries.symbolicate.ranking import symbolicate
from ilfate.queries.symbolicate.results import Symbolication
from ilfate.queries.warnings.analysis import list_warnings
from ilfate.queries.warnings.results import WarningReport
from ilfate.queries.why.answers import Explanation
from ilfate.queries.why.explain import explain

_NO_NUL = "^[^\\u0000]+$"
_Path: TypeAlias = Annotated[str, Meta(pattern=_NO_NUL)]
_Patterns: TypeAlias = Annotated[
    tuple[str, ...], Meta(description="Only these: Type.Method, Namespace::*, Assembly!*, File.cs:12")
]
_DETAILED = 3


class Tool(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    left_out: ClassVar[tuple[str, ...]] = ()
    """The fields of the answer that are of no use to an agent."""

    build: Annotated[_Path, Meta(description=BUILD_HELP)] = "."
    rid: Annotated[str, Meta(description="Of several builds, this runtime identifier's")] = ""
    configuration: Annotated[str, Meta(description="Of several builds, this configuration's")] = ""
    limit: Annotated[int, Meta(ge=1, le=200, description="The most items of each list")] = 10
    page: Annotated[str, Meta(description="To go on with a list: a `page` from the answer's `more`")] = ""

    def open(self, builds: OpenBuilds, path: str | None = None, *, strict: bool = False) -> Build:
        return builds.get(path or self.build, self.rid or None, self.configuration or None, strict=strict)

    def ask(self, builds: OpenBuilds) -> Document:
        raise NotImplementedError


class Diff(Tool, frozen=True, kw_only=True):
    """Why did it grow? Compares `build` with an older one. `causes` names the user's methods that brought
    the new bytes in, with the file, the line and what each `uses`. For the chain of calls, then ask `why`
    about a cause's `name` or an added assembly."""

    old: Annotated[_Path, Meta(description="The older build, or a zip from 'ilfate pack'")]
    patterns: _Patterns = ()
    by: Level = Level.ASSEMBLY

    def ask(self, builds: OpenBuilds) -> SizeDiff:
        return diff_builds(self.open(builds, self.old), self.open(builds), self.patterns, by=self.by)


class Why(Tool, frozen=True, kw_only=True):
    """Why is this in the program? Gives the chain of calls to it from the user's code, with lines, and in
    `saving` the bytes that would go with it. A method that was inlined is not `in_image`, but what it calls
    may be: ask about its caller."""

    name: Annotated[str, Meta(description="An assembly, a namespace, a type, a method, or File.cs:12")]
    paths: Annotated[int, Meta(ge=1, le=10, description="The most chains")] = 1

    def ask(self, builds: OpenBuilds) -> Explanation:
        return explain(self.open(builds), self.name, paths=self.paths)


class Size(Tool, frozen=True, kw_only=True):
    """Where are the bytes, and what would shrink the program? `advice` has the changes to try, each with its
    estimated saving and what it gives up. To look inside a row, give its name as a pattern."""

    left_out = ("files",)
    patterns: _Patterns = ()
    by: Level | None = None

    def ask(self, builds: OpenBuilds) -> SizeReport:
        return measure_size(self.open(builds), self.patterns, by=self.by)


class Retained(Tool, frozen=True, kw_only=True):
    """Which of the user's methods cost most? Ranks them by the bytes that would go with each, the
    framework's included. The rows overlap, so do not add them up."""

    left_out = ("files", "advice")
    patterns: _Patterns = ()

    def ask(self, builds: OpenBuilds) -> RetainedSizes:
        return rank_retained(self.open(builds), self.patterns)


class Methods(Tool, frozen=True, kw_only=True):
    """What became of each method? Lists the application's methods, largest first, each with its fate
    (compiled, inlined, trimmed...) and its line."""

    patterns: _Patterns = ()
    fates: Annotated[tuple[Fate, ...], Meta(description="Only methods with one of these")] = ()

    def ask(self, builds: OpenBuilds) -> MethodListing:
        return list_methods(self.open(builds), self.patterns, fates=self.fates)


class Show(Tool, frozen=True, kw_only=True):
    """Explains one method: its fate and the evidence, its instantiations and its callers. On request, also
    its call sites, its IL and its machine code."""

    method: Annotated[str, Meta(description="Type.Method, Type.Method(int), File.cs:12, or an address")]
    parts: tuple[Literal["calls", "il", "code"], ...] = ()

    def ask(self, builds: OpenBuilds) -> ShownMethods:
        il, code, calls = (part in self.parts for part in ("il", "code", "calls"))
        return show_methods(self.open(builds), self.method, limit=_DETAILED, il=il, code=code, calls=calls)


class Inlining(Tool, frozen=True, kw_only=True):
    """What did Native AOT inline in these methods, where were they inlined, and why was a call refused?"""

    left_out = ("roots",)
    patterns: _Patterns = ()

    def ask(self, builds: OpenBuilds) -> BuildInlining:
        return inlining_of(self.open(builds), self.patterns)


class Warnings(Tool, frozen=True, kw_only=True):
    """Which lines cause the trim and AOT warnings? Each of `groups` is a line of the user's, with the risk
    and the fix; its `members` are positions in `warnings`."""

    left_out = ("keys",)
    baseline: Annotated[_Path | None, Meta(description="A JSON file of known warnings")] = None

    def ask(self, builds: OpenBuilds) -> WarningReport:
        return list_warnings(self.open(builds), baseline=self.baseline)


class Check(Tool, frozen=True, kw_only=True):
    """Will it break when published? Finds what ran under the JIT, in saved traces, and is missing from the
    build. 'ilfate check --save FILE -- COMMAND' records a trace."""

    left_out = ("keys",)
    traces: Annotated[tuple[_Path, ...], Meta(min_length=1, description=".nettrace files")]
    references: Annotated[tuple[_Path, ...], Meta(description="Where traced assemblies have moved to")] = ()

    def ask(self, builds: OpenBuilds) -> CheckResult:
        return check_traces(self.open(builds, strict=True), self.traces, references=self.references)


class Symbolicate(Tool, frozen=True, kw_only=True):
    """Which lines does this crash mean? Gives the method, file and line of each frame of a Native AOT stack
    trace or crash log, and says whether the log is from this build."""

    log: Annotated[str, Meta(description="The text of the log, not its path")]

    def ask(self, builds: OpenBuilds) -> Symbolication:
        return symbolicate(self.open(builds), self.log)


TOOLS = {tool.__name__.lower(): tool for tool in Tool.__subclasses__()}
