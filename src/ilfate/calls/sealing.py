"""Classes that could be sealed, and the dispatches that would then be direct."""

from collections.abc import Sequence

from ilfate.calls.liveness import Liveness, Site
from ilfate.calls.nodes import FINAL, MethodNode, TypeNode
from ilfate.calls.program import Module
from ilfate.formats.ecma335.schema import Table


def sealable(liveness: Liveness, own: Sequence[Module]) -> dict[TypeNode, list[tuple[MethodNode, Site]]]:
    """Return each live class of the application that can be sealed, with the sites that would gain."""
    extended = {
        module.shape(token).head
        for module in own
        for table, column in ((Table.TypeDef, "Extends"), (Table.GenericParamConstraint, "Constraint"))
        for token in set(module.cells(table, column)) - {0}
    }
    gains: dict[TypeNode, list[tuple[MethodNode, Site]]] = {
        node: []
        for node in liveness.created
        if node.module in own
        and not (node.is_sealed or node.is_abstract or node in extended or liveness.is_exposed(node))
        and not node.name.rpartition("+")[2].startswith("<")
    }
    for method, sites in liveness.sites.items():
        for site in sites:
            node = None if site.receiver.declared is None else site.receiver.declared.definition
            # The JIT already calls a final override directly, once it knows the class.
            if node is not None and node in gains and not all(t.flags & FINAL for t in site.call.targets):
                gains[node].append((method, site))
    return gains
