"""What a token means to the instruction that has it: above all, whether a call is direct."""

from ilfate.calls.code import (
    ACTION_MASK,
    ACTION_SHIFT,
    BOX,
    CALL_VIRTUAL,
    CONSTRAINT_SHIFT,
    JUMP,
    LOAD_STATIC,
    NEW_ARRAY,
    TOKEN,
    TOKEN_MASK,
    TOUCH_STATIC,
    VIRTUAL_POINTER,
)
from ilfate.calls.dispatch import Dispatch
from ilfate.calls.nodes import FINAL, STATIC, VIRTUAL, MethodNode, Node, Shape
from ilfate.calls.program import Callee, Module
from ilfate.formats.ecma335.schema import Table

_METHOD_TABLES = (Table.MethodDef, Table.MethodSpec, Table.MemberRef)


class Use(Node):
    """What a token means to an instruction. `target` is the method that it names or runs directly."""

    action: int
    subject: Shape | None = None
    has_variables: bool = False
    callee: Callee | None = None
    target: MethodNode | None = None
    constraint: Shape | None = None
    dispatches: bool = False


def read_use(module: Module, key: int, dispatch: Dispatch) -> Use:
    token, action = key & TOKEN_MASK, key >> ACTION_SHIFT & ACTION_MASK
    if action <= JUMP or (
        action == TOKEN and token >> 24 in _METHOD_TABLES and not module.assembly.decoder.is_field(token)
    ):
        return _read_call(module, key, dispatch)
    if action in (LOAD_STATIC, TOUCH_STATIC):
        subject = module.member_owner(token)
    elif action in (BOX, NEW_ARRAY):
        subject = module.shape(token)
    else:
        return Use(action)
    return Use(action, subject, subject.has_variables)


def _read_call(module: Module, key: int, dispatch: Dispatch) -> Use:
    callee = module.callee(key & TOKEN_MASK)
    method, owner = callee.method, callee.owner
    use = Use(key >> ACTION_SHIFT & ACTION_MASK, owner, owner.has_variables, callee, method)
    if constraint := key >> CONSTRAINT_SHIFT:
        use.constraint = module.shape(constraint)
        use.has_variables |= use.constraint.has_variables
    for argument in callee.arguments:
        use.has_variables |= argument.has_variables
    if method is not None and method.flags & (VIRTUAL | FINAL) == VIRTUAL and not method.owner.is_sealed:
        _bind(use, method, owner, dispatch)
    return use


def _bind(use: Use, method: MethodNode, owner: Shape, dispatch: Dispatch) -> None:
    """Decide whether a call of an overridable method is direct or a dispatch."""
    if use.constraint is None:
        use.dispatches = use.action in (CALL_VIRTUAL, VIRTUAL_POINTER)
    elif (node := use.constraint.definition) is None:
        use.dispatches = True
    elif method.flags & STATIC or dispatch.hierarchy[node].is_value_type or node.module is None:
        erase = dispatch.shapes.erase
        found = dispatch.targets(erase(use.constraint), method, erase(owner)) if node.analysed else []
        use.dispatches = len(found) > 1
        use.target = found[0] if found else method
    else:
        use.dispatches = True
    if use.dispatches:
        use.target = None
