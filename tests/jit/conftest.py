import itertools

import pytest

from tests.jit.writer import write


@pytest.fixture
def trace_file(tmp_path):
    """Write rows, or bytes, to a new file."""
    numbers = itertools.count()

    def save(content, *layout, **options):
        path = tmp_path / f"{next(numbers)}.nettrace"
        path.write_bytes(content if isinstance(content, bytes) else write(content, *layout, **options))
        return path

    return save


@pytest.fixture(scope="session")
def recorded(corpus):
    return lambda name: corpus("traces-large" if name.startswith("csc") else "traces") / f"{name}.nettrace"
