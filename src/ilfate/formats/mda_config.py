"""The configuration file of .NET Framework's managed debugging assistants, as far as it concerns the JIT."""

from dataclasses import dataclass, field
from xml.parsers import expat

from ilfate.base.errors import InputError
from ilfate.base.limits import MAX_NESTING

_ASSISTANT = "jitCompilationStart"
_SHAPE = f'write <mdaConfig><assistants><{_ASSISTANT}><methods><match name="..."/>'
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class Match:
    name: str
    module: str | None
    just_my_code: bool
    line: int


@dataclass(frozen=True)
class MdaConfig:
    matches: tuple[Match, ...] | None
    """None reports every method, and an empty tuple none."""
    enabled: bool
    ignored: tuple[str, ...]
    """What the file asks for that cannot be done."""


@dataclass
class _Element:
    file: str
    tag: str
    line: int
    attributes: dict[str, str]
    """By lower-case name."""
    children: list["_Element"] = field(default_factory=list)

    def error(self, cause: str, remedy: str = _SHAPE) -> InputError:
        return InputError(self.file, f"line {self.line}: {cause}", remedy)

    def is_a(self, tag: str) -> bool:
        return self.tag.lower() == tag.lower()

    def only(self, tag: str, *attributes: str) -> list["_Element"]:
        """Return the children, which must all have this tag. A misspelling must not pass for "no filter"."""
        for child in self.children:
            if not child.is_a(tag):
                raise child.error(f"<{child.tag}> does not belong in <{self.tag}>")
            child.allow(*attributes)
        return self.children

    def allow(self, *attributes: str) -> None:
        known = ("enable", *attributes)
        for name in self.attributes:
            if name not in map(str.lower, known):
                raise self.error(f"<{self.tag}> has no attribute '{name}'", f"use {', '.join(known)}")

    def flag(self, name: str, default: bool) -> bool:
        if (written := self.attributes.get(name.lower())) is None:
            return default
        if (value := _BOOLEANS.get(written.strip().lower())) is None:
            raise self.error(f"{name} is '{written}'", "write true or false")
        return value


def read_mda_config(text: str, name: str) -> MdaConfig:
    """Return what a file says. `name` is what messages call it."""
    root = _parse(text, name)
    if not root.is_a("mdaConfig"):
        raise root.error(f"the root is <{root.tag}>, not <mdaConfig>")
    ours, ignored = [], []
    for group in root.only("assistants"):
        for assistant in group.children:
            if not (
                root.flag("enable", True) and group.flag("enable", True) and assistant.flag("enable", True)
            ):
                continue
            if not assistant.is_a(_ASSISTANT):
                ignored.append(f"<{assistant.tag}>")
                continue
            assistant.allow("break")
            ours.append(assistant)
            if assistant.flag("break", False):
                ignored.append("break")
    lists = [methods for assistant in ours for methods in assistant.only("methods", "justMyCode")]
    matches = tuple(match for methods in lists for match in _matches(methods))
    unfiltered = any(not assistant.children for assistant in ours)
    return MdaConfig(None if unfiltered else matches, bool(ours), tuple(dict.fromkeys(ignored)))


def _matches(methods: _Element) -> list[Match]:
    found = []
    for match in methods.only("match", "name", "module", "justMyCode", "break"):
        if "name" not in match.attributes:
            raise match.error("<match> has no name")
        if match.children:
            raise match.children[0].error(f"<{match.children[0].tag}> does not belong in <match>")
        mine = match.flag("justMyCode", methods.flag("justMyCode", False))
        module = match.attributes.get("module", "").strip() or None
        if methods.flag("enable", True) and match.flag("enable", True):
            found.append(Match(match.attributes["name"], module, mine, match.line))
    return found


def _parse(text: str, name: str) -> _Element:
    parser = expat.ParserCreate()
    # XML allows nothing before its declaration, but an editor's blank lines do no harm.
    content = text.lstrip()
    skipped = text.count("\n", 0, len(text) - len(content))
    if not content:
        raise InputError(name, "the file is empty", _SHAPE)
    path = [_Element(name, "", 0, {})]

    def here(tag: str, attributes: dict[str, str]) -> _Element:
        own = {key.lower(): value for key, value in attributes.items() if ":" not in key and key != "xmlns"}
        return _Element(name, tag.rpartition(":")[2], parser.CurrentLineNumber + skipped, own)

    def start(tag: str, attributes: dict[str, str]) -> None:
        element = here(tag, attributes)
        if len(path) > MAX_NESTING:
            raise element.error("elements are nested too deeply")
        path[-1].children.append(element)
        path.append(element)

    def refuse_doctype(*_: object) -> None:
        raise here("", {}).error("it has a DOCTYPE, and entities are never expanded", "remove the DOCTYPE")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: path.pop()
    parser.StartDoctypeDeclHandler = refuse_doctype
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        cause = f"line {error.lineno + skipped}: malformed XML ({expat.ErrorString(error.code)})"
        raise InputError(name, cause, "correct it; in a name, write &lt; for <") from error
    return path[0].children[0]
