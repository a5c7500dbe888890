"""Which methods to report: patterns, the assistant's configuration file, and a baseline."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path

from ilfate.base.errors import InputError, NoMatchError, UsageError
from ilfate.formats.ecma335.schema import RID_MASK
from ilfate.jit.compilations import Compilation, gaps_of
from ilfate.jit.methods import TracedMethod, TracedModule
from ilfate.jit.trace import Trace
from ilfate.managed.matching import run_key
from ilfate.managed.patterns import Pattern, parse_patterns
from ilfate.managed.suggestions import no_match


class _Rule:
    """A pattern in a trace that may still be growing. It means its likeliest reading that has matched.

    `module` and `just_my_code` are the attributes of a `<match>` in the assistant's file.
    """

    def __init__(
        self, readings: Iterable[Pattern], module: str | None = None, just_my_code: bool = False
    ) -> None:
        self.readings = list(readings)
        self._module, self._just_my_code = module and module.casefold(), just_my_code
        self._seen: set[TracedModule] = set()
        self._rows = cache(_rows_selected)

    def accepts(self, method: TracedMethod) -> bool:
        if len(self.readings) > 1 and (module := method.module) and module not in self._seen:
            self._seen.add(module)
            if not module.is_framework:
                self._settle(lambda reading: self._rows(reading, module))
        return self._settle(lambda reading: self._matches(reading, method))

    def is_known(self, compilations: Sequence[Compilation]) -> bool:
        """Return whether these compilations' processes had such a method, even if the JIT never saw it."""
        processes = {each.source for each in compilations}
        modules = [module for each in processes for module in each.modules if self._is_in(module.assembly)]

        def names_any(reading: Pattern) -> bool:
            methods = chain(
                (each.traced for each in compilations), *(each.code.methods() for each in processes)
            )
            if any(self._matches(reading, method) for method in methods):
                return True
            # No file can vouch for the spelling of a generic argument.
            wanted = (each for each in modules if reading.matches_assembly(each.assembly))
            return not reading.names_instantiation and any(self._rows(reading, each) for each in wanted)

        return self._settle(names_any)

    def _settle(self, matches: Callable[[Pattern], object]) -> bool:
        """Drop the readings after the first that matches, and return whether there is one."""
        for place, reading in enumerate(self.readings):
            if matches(reading):
                del self.readings[place + 1 :]
                return True
        return False

    def _is_in(self, assembly: str | None) -> bool:
        return not self._module or self._module == (assembly or "").casefold()

    def _matches(self, reading: Pattern, method: TracedMethod) -> bool:
        module, is_framework = method.module, method.module and method.module.is_framework
        if reading.position:
            rid = (method.token or 0) & RID_MASK
            return module is not None and not is_framework and rid in self._rows(reading, module)
        # The name rules out nearly all, and needs no signature read.
        if not (reading.matches_name(method.type, method.name) and self._is_in(method.assembly)):
            return False
        if self._just_my_code and (method.is_dynamic or is_framework):
            return False
        arguments = method.type_arguments, method.method_arguments or (), method.identity.variables
        return reading.matches(method.identity) and reading.admits_instantiation(*arguments)


def _rows_selected(reading: Pattern, module: TracedModule) -> list[int]:
    return module.file.select(reading) if module.file else []


class _Selected(list[Compilation]):
    gaps: tuple[str, ...]
    """It tells `gaps_of` about what it was selected from."""


class MethodFilter:
    """Accepts what any pattern, or the `mda.config` file, selects. With neither, it accepts everything."""

    def __init__(
        self,
        match: Iterable[str | Pattern] | str | Pattern = (),
        config: str | os.PathLike[str] | None = None,
    ) -> None:
        self.patterns = parse_patterns(match)
        self.notice: str | None = None
        """What the file asks for that is not done, in one sentence."""
        self._rules = [_Rule(pattern.readings()) for pattern in self.patterns]
        self._everything = not self._rules and config is None
        if config is not None:
            self._read(config)

    def _read(self, path: str | os.PathLike[str]) -> None:
        from ilfate.base.files import DiskFile
        from ilfate.formats.mda_config import read_mda_config

        file = DiskFile(path)
        config = read_mda_config(file.text(), file.label)
        self._everything = config.matches is None
        for match in config.matches or ():
            try:
                self._rules.append(_Rule([Pattern(match.name)], match.module, match.just_my_code))
            except UsageError as error:
                cause, _, remedy = str(error).rpartition("; ")
                raise InputError(file.label, f"line {match.line}: {cause}", remedy) from error
        remarks = []
        if config.ignored:
            remarks.append(f"ignoring {', '.join(config.ignored)}, which only .NET Framework can honour")
        if not config.enabled:
            remarks.append("<jitCompilationStart> is missing or not enabled, so it selects nothing")
        self.notice = f"{file.label}: {'; '.join(remarks)}" if remarks else None

    def accepts(self, method: TracedMethod) -> bool:
        return self._everything or any(rule.accepts(method) for rule in self._rules)

    def select(self, compilations: Iterable[Compilation]) -> list[Compilation]:
        every = list(compilations)
        # With all in view, each name settles on one reading before any is applied.
        gaps = (*gaps_of(compilations, every), *self.gaps(every))
        selected = _Selected(
            every if self._everything else (each for each in every if self.accepts(each.traced))
        )
        selected.gaps = gaps
        return selected

    def unknown(self, compilations: Sequence[Compilation]) -> list[Pattern]:
        """Return the patterns that name no method of the traced processes, as a mistyped one does."""
        return [rule.readings[0] for rule in self._rules if not rule.is_known(compilations)]

    def gaps(self, compilations: Sequence[Compilation]) -> list[str]:
        """Return why a budget on what this selects would hold whatever the program did."""
        if not (self._everything or self._rules):
            return ["the configuration selects nothing"]
        return [f"no method of the program matches '{each.text}'" for each in self.unknown(compilations)]


def nothing_matches(pattern: Pattern, traces: Iterable[Trace]) -> NoMatchError:
    known = {(each.traced.type, each.traced.name) for trace in traces for each in trace.compilations}
    return no_match(pattern, known, "what the JIT compiled")


def config_beside(program: Path) -> Path | None:
    """Return `App.exe.mda.config` or `App.dll.mda.config` for `App.dll`, `App.exe` or the apphost `App`."""
    stem = program.stem if program.suffix.lower() in (".dll", ".exe") else program.name
    names = (program.name, f"{stem}.exe", f"{stem}.dll")
    return next(filter(os.path.isfile, (program.parent / f"{name}.mda.config" for name in names)), None)


def newly_compiled(
    compilations: Iterable[Compilation], baseline: Iterable[Compilation]
) -> Iterator[Compilation]:
    """Return, as they come, the compilations of methods that the baseline did not compile.

    The instantiations of a generic method all have one name, so those beyond the baseline's number are new.
    """
    return _NewlyCompiled(compilations, baseline)


class _NewlyCompiled(Iterator[Compilation]):
    """It tells `gaps_of` about what it was selected from."""

    def __init__(self, compilations: Iterable[Compilation], baseline: Iterable[Compilation]) -> None:
        self._source, self._rest = compilations, iter(compilations)
        self._allowance = Counter(key for key, _ in {(_key(old), _instance(old)) for old in baseline})
        self._is_new: dict[tuple[int | None, int], bool] = {}
        self._seen: dict[object, Compilation] = {}

    def __next__(self) -> Compilation:
        for compilation in self._rest:
            self._seen[compilation.source] = compilation
            instance = compilation.process, compilation.method_id
            if compilation.first or instance not in self._is_new:
                key = _key(compilation)
                self._is_new[instance] = self._allowance[key] <= 0
                self._allowance[key] -= 1
            if self._is_new[instance]:
                return compilation
        raise StopIteration

    @property
    def gaps(self) -> tuple[str, ...]:
        return gaps_of(self._source, self._seen.values())


def _instance(compilation: Compilation) -> tuple[int | None, float]:
    dynamic = compilation.traced.is_dynamic
    return compilation.process, compilation.start_ms if dynamic else compilation.method_id


def _key(compilation: Compilation) -> Hashable:
    return run_key(compilation.traced.assembly, *compilation.traced.names)
