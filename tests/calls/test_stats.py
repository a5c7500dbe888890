import io
import re

from ilfate.calls.stats import InlineStats


def test_the_classic_layout():
    stats = InlineStats()
    for targets in (10, 1, 2, 1):
        stats.note_morphicity(targets)
    stats.note_live_methods(3)
    stats.note_live_methods(7)
    stats.note_live_classes(9)
    stats.note_live_classes(4)
    stats.note_no_preexist()
    stats.note_inlined()
    stats.note_inlined()
    stats.print_summary(text := io.StringIO())
    first, *rest = text.getvalue().split("\n")
    assert re.fullmatch(r"Statistics for Inlining stats \(.+\)", first)
    assert rest == [
        "  Number of live classes: 4",
        "  Number of live methods: 7",
        "  Call site morphism:",
        "    1\t2",
        "    2\t1",
        "    10\t1",
        "  Total number of call sites: 4",
        "  Number of non-preexistent call sites: 1",
        "  Number of inlined methods: 2",
        "",
    ]


def test_instances_share_nothing():
    used, fresh = InlineStats(), InlineStats()
    used.set_config_name("deep")
    used.note_morphicity(1)
    assert (used.config_name, used.morphicity, fresh.morphicity) == ("deep", {1: 1}, {})
