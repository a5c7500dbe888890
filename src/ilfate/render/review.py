"""What a CI run says of a build: the verdict, then its size, then its warnings."""

from collections.abc import Iterator

from msgspec import Struct

from ilfate.base.text import plural
from ilfate.build import Build
from ilfate.queries.size.diff import SizeDiff
from ilfate.queries.size.report import SizeReport
from ilfate.queries.warnings.results import WarningReport
from ilfate.render.diff import diff_view
from ilfate.render.document import Block, Heading, Paragraph, position_text, size_text
from ilfate.render.markdown import markdown_lines
from ilfate.render.size import size_view
from ilfate.render.warnings import warnings_view

_ROWS = 10
_MOST_BYTES = 60_000
"""A comment on GitHub holds 65,536 characters."""


class Review(Struct, frozen=True):
    old: Build | None
    new: Build
    sizes: SizeDiff | SizeReport
    warnings: WarningReport | None
    notes: tuple[str, ...]
    allows_new_warnings: bool

    @property
    def size(self) -> int | None:
        return self.sizes.new_file_size if isinstance(self.sizes, SizeDiff) else self.sizes.file_size

    @property
    def growth(self) -> int | None:
        before = self.sizes.old_file_size if isinstance(self.sizes, SizeDiff) else None
        return None if before is None or self.size is None else self.size - before

    @property
    def new_warnings(self) -> int:
        return sum(bool(each.new) for each in self.warnings.warnings) if self.warnings else 0

    @property
    def passed(self) -> bool:
        return self.sizes.passed and (self.allows_new_warnings or not self.new_warnings)

    @property
    def problems(self) -> Iterator[str]:
        """A sentence for each, whether or not it fails the build."""
        for verdict in self.sizes.budgets:
            if not verdict.passed:
                yield f"The budget {verdict.budget} is exceeded: {verdict.detail}."
        if self.new_warnings:
            yield f"The build has {plural(self.new_warnings, 'warning')} that the baseline does not."


def _headline(review: Review) -> str:
    facts = [] if review.size is None else [size_text(review.size)]
    if review.growth is not None:
        facts.append(size_text(review.growth, signed=True) if review.growth else "as before")
    if review.new_warnings:
        facts.append(plural(review.new_warnings, "new warning"))
    verdict = f"{review.new.name} {'passed' if review.passed else 'failed'}"
    return f"{verdict}: {', '.join(facts)}" if facts else verdict


def _verdict(review: Review) -> Iterator[Block]:
    yield Heading(_headline(review))
    yield from map(Paragraph, review.problems)
    if isinstance(review.sizes, SizeDiff) and review.sizes.causes and (review.growth or 0) > 0:
        cause = review.sizes.causes[0]
        where = f" at {position_text(cause.position)}" if cause.position else ""
        uses = f", which uses {cause.uses}" if cause.uses else ""
        yield Paragraph(f"The largest cause, with {size_text(cause.delta)}, is {cause.name}{where}{uses}.")
    yield from map(Paragraph, review.notes)


def _details(review: Review) -> Iterator[Block]:
    if isinstance(review.sizes, SizeDiff):
        assert review.old is not None
        yield from diff_view(review.old, review.new, review.sizes).blocks(_ROWS)
    else:
        yield from size_view(review.new, review.sizes).blocks(_ROWS)
    if review.warnings is not None:
        for block in warnings_view("Warnings", review.warnings, each=False).blocks(_ROWS):
            # Whoever reads this has no command line to add a flag to.
            if not (isinstance(block, Paragraph) and block.text.startswith("--")):
                yield block


def review_blocks(review: Review) -> list[Block]:
    return [*_verdict(review), *_details(review)]


def review_markdown(review: Review) -> str:
    """Return the verdict, and the details folded away unless it failed. It always fits in a comment."""
    room = _MOST_BYTES

    def fitting(blocks: Iterator[Block]) -> Iterator[str]:
        nonlocal room
        is_cut = False
        for block in blocks:
            text = "\n".join(markdown_lines([block]))
            if (needed := len(text.encode()) + 2) <= room:
                room -= needed
                yield text
            else:
                is_cut = True
        if is_cut:
            yield "Some of this is too long to show here. The job's log has all of it."

    opening = f"<details{' open' * (not review.passed)}><summary>Details</summary>"
    return "\n\n".join([*fitting(_verdict(review)), opening, *fitting(_details(review)), "</details>\n"])
