"""The generated reference. ILFATE_UPDATE_GOLDEN=1 writes it anew."""

import os
import re

from tests.conftest import ROOT
from tests.reference import PAGE, reference


def test_the_reference_is_current():
    if os.environ.get("ILFATE_UPDATE_GOLDEN"):
        PAGE.write_text(reference(), "utf-8", newline="\n")
    assert PAGE.read_text("utf-8") == reference()


def test_it_has_every_promised_field_and_its_links_lead_somewhere():
    page, pinned = reference(), (ROOT / "tests/surface.txt").read_text("utf-8")
    promised = set(re.findall(r"^(?:json|traced) \w+\.(?:\w+\[\]\.)?(\w+)$", pinned, re.M))
    assert len(promised) > 100
    assert promised - set(re.findall(r"^\| `(\w+)`", page, re.M)) == {"schema", "command"}
    anchors = [title.lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", page, re.M)]
    assert len(set(anchors)) == len(anchors)
    assert set(re.findall(r"\]\(#(.*?)\)", page)) <= set(anchors)
