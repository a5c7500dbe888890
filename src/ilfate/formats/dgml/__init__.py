"""The compiler's dependency logs: `App.scan.dgml.xml` and `App.codegen.dgml.xml`."""

from ilfate.formats.dgml.layout import LinkKind
from ilfate.formats.dgml.log import Dgml, Wanted

__all__ = ["Dgml", "LinkKind", "Wanted"]
