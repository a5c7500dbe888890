"""TRANSITION: old names, until their users have switched."""

from ilfate.backends import sizes
from ilfate.backends.sizes import file_size as file_size
from ilfate.build import Build

items_of = sizes.sized_items


def stored_table(build: Build) -> bool | None:
    return sizes.is_baseline(build.manifest) or None


def assembly_versions(build: Build) -> object:
    return None


def file_sections(build: Build) -> list[tuple[str, int]]:
    return list(sizes.file_sections(build).items())
