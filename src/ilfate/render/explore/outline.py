"""A tree whose rows are fetched a page at a time, as they are opened."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from ilfate.base.answers import Rows
from ilfate.render.document import Styled
from ilfate.render.explore.sheets import Line, Sheet, dim, line
from ilfate.render.explore.subjects import Subject

Key: TypeAlias = tuple[object, ...]
"""What finds a row again in the next build."""

PAGE = 200
_OPENED_ROWS = 60


@dataclass(eq=False)
class Node:
    figures: Sequence[str | Styled]
    label: Styled
    subject: Subject
    source: Sequence["Node"] = ()
    """Its children. Reading one asks the library, which only the asker's thread may do."""
    children: list["Node"] = field(default_factory=list)
    is_open: bool = False
    parent: "Node | None" = None
    is_rest: bool = False
    """Whether it stands for those of its parent's children that are not fetched yet."""
    _line: tuple[bool, Line] | None = None

    @property
    def key(self) -> Key:
        return (*(self.parent.key if self.parent else ()), (self.subject.pattern, self.subject.name))

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 0

    def next_page(self) -> list["Node"]:
        return list(self.source[len(self.children) : len(self.children) + PAGE])

    def open(self, page: Sequence["Node"] = ()) -> None:
        self.is_open = True
        self.children += page
        for child in page:
            child.parent = self

    def visible(self) -> Iterator["Node"]:
        yield self
        for child in self.children if self.is_open else ():
            yield from child.visible()
        if self.is_open and (rest := len(self.source) - len(self.children)):
            margin = " " * len(line(*self.figures).text)
            yield Node([margin], dim(f"{rest:,} more"), Subject(""), parent=self, is_rest=True)

    def line(self) -> Line:
        if self._line is None or self._line[0] != self.is_open:
            handle = "  " if not self.source else "▼ " if self.is_open else "► "
            self._line = self.is_open, line(*self.figures, " " * self.depth + handle, self.label)
        return self._line[1]


class Outline(Sheet):
    def __init__(self, root: Node, title: str) -> None:
        super().__init__((), title, "elide")
        self.root, self.nodes = root, [root]
        root.open(root.next_page())
        self.refresh()

    @property
    def selected(self) -> Node:
        return self.nodes[self.cursor]

    def refresh(self) -> None:
        """Follow rows that were opened or closed, and keep the cursor on its own."""
        selected, self.nodes = self.selected, list(self.root.visible())
        self.lines = [node.line() for node in self.nodes]
        self.move_to(self.nodes.index(selected) if selected in self.nodes else self.cursor)

    def open_keys(self) -> dict[Key, int]:
        """Return the rows that are open, and how many children each has fetched."""
        return {node.key: len(node.children) for node in self.nodes if node.is_open}

    def restore(self, opened: dict[Key, int], selected: Key) -> None:
        """Go back to a place in an earlier build, or as near to it as still exists."""
        waiting = [self.root]
        for node in waiting:
            while len(node.children) < min(opened.get(node.key, 0), len(node.source)):
                node.open(node.next_page())
            waiting += node.children
        self.refresh()
        around = (index for index, node in enumerate(self.nodes) if node.key == selected[: node.depth + 1])
        self.cursor = max(around, key=lambda index: self.nodes[index].depth, default=0)

    def find_again(self, subject: Subject) -> None:
        """Look for a row that has moved from one of the outermost groups to another."""
        for group in self.root.children if self.selected.subject != subject else ():
            page = [] if group.children else group.next_page()
            if found := next((node for node in (*group.children, *page) if node.subject == subject), None):
                group.open(page)
                self.refresh()
                self.cursor = self.nodes.index(found)

    def open_matches(self, text: str) -> None:
        """Open the first rows of a search. Select the first that has the text, or else the one around all."""
        waiting, room = self.root.children[::-1], _OPENED_ROWS
        while waiting and room > 0:
            if (node := waiting.pop()).source:
                node.open(node.next_page())
                waiting += node.children[::-1]
            room -= 1
        node = self.root
        while len(node.children) == 1 and (node.children[0].subject.pattern or node.children[0].children):
            node = node.children[0]
        self.refresh()
        named = (each for each in self.nodes[1:] if _plain(text) in _plain(each.subject.pattern or ""))
        self.cursor = self.nodes.index(next(named, node))


def _plain(name: str) -> str:
    return name.removesuffix("::*").replace("::", ".").replace("+", ".").casefold()


def mapped(make: Callable[[int], Node], count: int) -> Sequence[Node]:
    """Return children that are made only when they are read."""
    return Rows(make, range(count))
