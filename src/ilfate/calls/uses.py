"""What a token means to the instruction that has it: above all, whether a call is direct."""

from msgspec import Struct

from ilfate.calls import module_il as il
from ilfate.calls.dispatch import Dispatch
from ilfate.calls.program import (
    FINAL,
    METHOD_DEF,
    SEALED,
    STATIC,
    VIRTUAL,
    MethodNode,
    Module,
    Shape,
    Shapes,
)
from ilfate.formats.ecma335.schema import RID_MASK, Table

_METHOD_TABLES = (Table.MethodDef, Table.MethodSpec, Table.MemberRef)


class Use(Struct, eq=False):
    """`subject` is the type that the token names, or through which it names its member."""

    action: int
    subject: Shape | None = None
    named: MethodNode | None = None
    target: MethodNode | None = None
    """The method that runs, or whose address is taken, if no dispatch decides that."""
    arguments: Shapes = ()
    """Those of a generic method."""
    has_variables: bool = False
    constraint: Shape | None = None
    dispatches: bool = False


def read_use(module: Module, key: int, dispatch: Dispatch) -> Use:
    token, action = key & il.TOKEN_MASK, key >> il.ACTION_SHIFT & il.ACTION_MASK
    if token >> 24 == METHOD_DEF:
        method = module.methods[token & RID_MASK]
        use = Use(action, method.owner, method, method)
    elif action <= il.JUMP or (
        action == il.TOKEN and token >> 24 in _METHOD_TABLES and not module.assembly.decoder.is_field(token)
    ):
        callee = module.callee(token)
        use = Use(
            action, callee.owner, callee.method, callee.method, callee.arguments, callee.owner.has_variables
        )
        for argument in callee.arguments:
            use.has_variables |= argument.has_variables
    elif action in (il.CALL_INDIRECT, il.TOKEN):
        return Use(action)
    else:
        subject = module.shape(token) if action in (il.BOX, il.NEW_ARRAY) else module.member_owner(token)
        return Use(action, subject, has_variables=subject.has_variables)
    if constraint := key >> il.CONSTRAINT_SHIFT:
        use.constraint = module.shape(constraint)
        use.has_variables |= use.constraint.has_variables
    if (named := use.named) and named.flags & (VIRTUAL | FINAL) == VIRTUAL and not named.owner.flags & SEALED:
        _bind(use, named, module, dispatch)
    return use


def _bind(use: Use, method: MethodNode, module: Module, dispatch: Dispatch) -> None:
    """Decide whether a call of an overridable method is direct or a dispatch."""
    assert use.subject is not None
    if use.constraint is None:
        use.dispatches = use.action in (il.CALL_VIRTUAL, il.VIRTUAL_POINTER)
    elif (node := use.constraint.definition) and (
        method.flags & STATIC or dispatch.hierarchy[node].is_value_type or node.module is None
    ):
        erase = module.program.erase
        found = dispatch.targets(erase(use.constraint), method, erase(use.subject)) if node.analysed else []
        use.dispatches = len(found) > 1
        use.target = found[0] if found else method
    else:
        use.dispatches = True
    if use.dispatches:
        use.target = None
