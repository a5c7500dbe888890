"""Which methods to report: patterns, the assistant's configuration file, and a baseline."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ilfate.base.errors import InputError, UsageError
from ilfate.formats.ecma335.schema import RID_MASK
from ilfate.formats.signatures import TypeVariable
from ilfate.jit.compilations import Compilation, gaps_of
from ilfate.jit.methods import TracedMethod, TracedModule
from ilfate.managed.matching import run_key
from ilfate.managed.patterns import Pattern, parse_patterns
from ilfate.managed.type_patterns import generic_arguments, type_expression, types_match

if TYPE_CHECKING:
    from ilfate.managed.assembly import Assembly


@dataclass(frozen=True)
class _Rule:
    pattern: Pattern
    module: str | None = None
    just_my_code: bool = False
    _selected: dict["Assembly", list[int]] = field(default_factory=dict)

    def accepts(self, method: TracedMethod) -> bool:
        pattern = self.pattern
        if pattern.position:
            file = method.module.file if method.module and not method.module.is_framework else None
            return file is not None and (method.token or 0) & RID_MASK in self.selected_in(file)
        if not (pattern.matches_name(method.type, method.name) and self._is_in(method.assembly)):
            return False
        if self.just_my_code and (method.is_dynamic or (method.module and method.module.is_framework)):
            return False
        if pattern.needs_signature and not pattern.matches(method.identity):
            return False
        return not pattern.names_instantiation or self._fits_instantiation(method)

    def selected_in(self, file: "Assembly") -> list[int]:
        if file not in self._selected:
            self._selected[file] = file.select(self.pattern)
        return self._selected[file]

    def could_accept(self, compilations: Sequence[Compilation]) -> bool:
        """Return whether these compilations' processes had such a method, even if the JIT never saw it."""
        processes = {each._process for each in compilations}
        precompiled = (method for process in processes for method in process.code.methods())
        if any(self.accepts(each.traced) for each in compilations) or any(map(self.accepts, precompiled)):
            return True
        modules = (module for process in processes for module in process.modules)
        return any(
            self._is_in(module.assembly) and module.file and module.file.select(self.pattern)
            for module in modules
            # No file can vouch for the spelling of a generic argument.
            if not self.pattern.names_instantiation
        )

    def _is_in(self, assembly: str | None) -> bool:
        in_module = not self.module or self.module.casefold() == (assembly or "").casefold()
        return in_module and self.pattern.matches_assembly(assembly)

    def _fits_instantiation(self, method: TracedMethod) -> bool:
        """`Box<int>` means that one, and `Box<T>` all. Arguments that the trace lacks rule nothing out."""
        scopes = [method.identity.variables]
        lists = (
            (type_expression(self.pattern.type or "*")[1], method.type_arguments, False),
            (generic_arguments(self.pattern.member)[1] or (), method.method_arguments or (), True),
        )
        return all(
            types_match([text], [argument]) or types_match([text], [TypeVariable(index, of_method)], scopes)
            for written, arguments, of_method in lists
            for index, (text, argument) in enumerate(zip(written, arguments, strict=False))
        )


class _Name:
    """A pattern in a trace that may still be growing. It means its likeliest reading that has matched."""

    def __init__(self, rules: Iterable[_Rule]) -> None:
        self.rules = list(rules)
        self._modules: set[TracedModule] = set()

    def accepts(self, method: TracedMethod) -> bool:
        if len(self.rules) > 1 and (module := method.module) and module not in self._modules:
            self._modules.add(module)
            if not module.is_framework and (file := module.file):
                self.settle(lambda rule: bool(rule.selected_in(file)))
        return self.settle(lambda rule: rule.accepts(method))

    def settle(self, matches: Callable[[_Rule], bool]) -> bool:
        """Drop the readings after the first that matches, and return whether there is one."""
        for place, rule in enumerate(self.rules):
            if matches(rule):
                del self.rules[place + 1 :]
                return True
        return False


class _Selected(list[Compilation]):
    """It tells `gaps_of` about what it was selected from."""

    def __init__(self, selected: Iterable[Compilation], gaps: Callable[[], tuple[str, ...]]) -> None:
        super().__init__(selected)
        self._gaps = gaps

    @property
    def gaps(self) -> tuple[str, ...]:
        return self._gaps()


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
        self._rules = [_Name(map(_Rule, pattern.readings())) for pattern in self.patterns]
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
                self._rules.append(_Name([_Rule(Pattern(match.name), match.module, match.just_my_code)]))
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
        return self._everything or any(name.accepts(method) for name in self._rules)

    def select(self, compilations: Iterable[Compilation]) -> list[Compilation]:
        every = list(compilations)
        self.unknown(every)  # With all in view, each name settles on one reading.
        selected = every if self._everything else (each for each in every if self.accepts(each.traced))
        return _Selected(selected, lambda: (*gaps_of(compilations, every), *self.gaps(every)))

    def unknown(self, compilations: Sequence[Compilation]) -> list[Pattern]:
        """Return the patterns that name no method of the traced processes, as a mistyped one does."""
        unknown = (
            name for name in self._rules if not name.settle(lambda rule: rule.could_accept(compilations))
        )
        return [name.rules[0].pattern for name in unknown]

    def gaps(self, compilations: Sequence[Compilation]) -> list[str]:
        """Return why a budget on what this selects would hold whatever the program did."""
        if not (self._everything or self._rules):
            return ["the configuration selects nothing"]
        return [f"no method of the program matches '{each.text}'" for each in self.unknown(compilations)]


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
            self._seen[compilation._process] = compilation
            instance = compilation.process_id, compilation.method_id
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
    return compilation.process_id, compilation.start_ms if dynamic else compilation.method_id


def _key(compilation: Compilation) -> Hashable:
    return run_key(compilation.traced.assembly, *compilation.traced.names)
