"""Seeded mutation of real files. ILFATE_FUZZ_SCALE multiplies every test's rounds, for a long run."""

import os
import random
import signal
import tracemalloc
from contextlib import contextmanager

from ilfate.base.errors import IlfateError

SCALE = int(os.environ.get("ILFATE_FUZZ_SCALE", "1"))
_HANG_CPU_SECONDS = 20
_MEMORY_BYTES = 256 << 20
_EXTREMES = (
    b"\0\0\0\0",
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\0\0\0\x80",
    b"\xff\xff\0\0",
    b"\x01\0\0\0",
)


def mutate(data, generator, regions):
    """Return `data` with a few bytes changed inside the (start, end) regions, or cut short."""
    changed = bytearray(data)
    for _ in range(generator.choice((1, 1, 2, 4, 16))):
        start, end = generator.choice(regions)
        position = generator.randrange(start, max(end, start + 1))
        roll = generator.random()
        if roll < 0.03:
            return bytes(changed[:position])
        if roll < 0.35:
            patch = generator.choice(_EXTREMES)
        elif roll < 0.5:
            source = generator.randrange(start, max(end, start + 1))
            patch = data[source : source + generator.choice((2, 4, 8, 32))]
        else:
            patch = generator.randbytes(1)
        changed[position : position + len(patch)] = patch[: len(data) - position]
    return bytes(changed)


@contextmanager
def _watchdog():
    """Turn a hang into a failure. It counts CPU time, so a busy machine does not trip it."""

    def give_up(*_):
        raise AssertionError("the reader does not finish")

    if not hasattr(signal, "setitimer"):
        yield
        return
    previous = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _HANG_CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def fuzz(data, read, *, rounds=200, regions=None):
    """Assert that `read(bytes)` answers or raises our own error, promptly and in bounded memory.

    `read` should force everything that is lazy. `regions` aims the mutations; by default half go to
    the first kilobyte, where headers are.
    """
    read(data)
    regions = regions or [(0, len(data)), (0, min(len(data), 1024))]
    refused = 0
    for seed in range(rounds * SCALE):
        damaged = mutate(data, random.Random(seed), regions)
        # Tracing allocations is slow, so only some rounds pay for it.
        if seed % 8 == 0:
            tracemalloc.start()
        try:
            with _watchdog():
                read(damaged)
        except IlfateError:
            refused += 1
        except Exception as error:
            error.add_note(f"fuzzing seed: {seed}")
            raise
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < _MEMORY_BYTES, f"seed {seed} allocated {peak:,} bytes"
    assert refused, "no mutation reached anything that the reader checks"
