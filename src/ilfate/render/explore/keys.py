"""The keys: what each does, and how they are shown."""

from collections.abc import Iterator

from textual.binding import Binding, BindingType

from ilfate.queries.size.levels import Level
from ilfate.render.document import Styled
from ilfate.render.explore.details import Tab
from ilfate.render.explore.lists import Topic
from ilfate.render.explore.sheets import Sheet, line
from ilfate.render.explore.widgets import Item

_ACTIONS = {
    "up,k": "move(-1)",
    "down,j": "move(1)",
    "pageup": "page(-1)",
    "pagedown,space": "page(1)",
    "home": "edge(False)",
    "end": "edge(True)",
    "left,h": "sideways(-1)",
    "right,l": "sideways(1)",
    "n": "next_link(1)",
    "p": "next_link(-1)",
    "enter": "activate",
    "o": "open",
    "escape": "leave",
    "tab": "next_pane(1)",
    "shift+tab": "next_pane(-1)",
    "slash": "prompt('search')",
    "G": "prompt('by')",
    "g": "regroup",
    "r": "reload",
    "x": "cancel",
    "ctrl+c": "interrupt",
    "y": "copy",
    "question_mark,f1": "keys",
    "q": "quit",
    **{str(number): f"topic('{topic.value}')" for number, topic in enumerate(Topic, 1)},
    **{tab.value: f"tab('{tab.value}')" for tab in Tab},
}
# With priority a key is handled before the next is read, so typing ahead works.
BINDINGS: list[BindingType] = [
    Binding(key, action, priority=True) for keys, action in _ACTIONS.items() for key in keys.split(",")
]

_HELP = {
    "1 2 3 4": "Sizes, methods by fate, warnings, and growth since --baseline",
    "w f c i a": "About the selection: why it is there, its fate, code, inlining and warnings",
    "↑ ↓": "Move; also j and k, PgUp and PgDn, Home and End",
    "← →": "Close and open a row; scroll code sideways",
    "Enter": "Open a row, or follow a line that is marked →",
    "Esc": "Come back to where you were; then clear the search",
    "Tab": "The next pane",
    "n p": "The next and the previous line that can be followed",
    "o": "Give the selection the whole screen",
    "/": "Search for a name or a part of one, a pattern, File.cs:12 or an address",
    "g": "The next grouping",
    "G": f"Type a grouping, of {', '.join(Level)}",
    "y": "Copy the selection's name, for use in other commands",
    "x": "Cancel what is being worked out",
    "r": "Read the build again. After a publish that happens by itself",
    "q": "Quit",
    "Mouse": "Click a row, a tab or a key; double-click to open or follow; the wheel scrolls",
}


def help_sheet() -> Sheet:
    return Sheet(line(Styled(f"{keys:<11}", "bold"), text, hang=11) for keys, text in _HELP.items())


def hints(*keys: tuple[str, str, str] | None) -> Iterator[Item]:
    """Take each key with its meaning and its action."""
    for key, meaning, action in filter(None, keys):
        yield from (Item(f" {key}", "bold cyan", action), Item(f" {meaning} ", "", action))
