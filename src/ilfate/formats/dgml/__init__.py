"""The compiler's dependency logs: `App.scan.dgml.xml` and `App.codegen.dgml.xml`."""

from ilfate.formats.dgml.layout import LinkKind
from ilfate.formats.dgml.log import Dgml, label_fingerprints

__all__ = ["Dgml", "LinkKind", "label_fingerprints"]
