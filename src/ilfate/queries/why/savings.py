"""Moved to `causes`."""

from ilfate.queries.why.causes import Retained as Retained
from ilfate.queries.why.causes import retained_sizes as retained_sizes
