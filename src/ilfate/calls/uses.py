"""What a token means to the instruction that has it: above all, whether a call is direct."""

from dataclasses import dataclass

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
from ilfate.calls.nodes import FINAL, STATIC, VIRTUAL, MethodNode, Shape
from ilfate.calls.program import Callee, Module
from ilfate.formats.ecma335.schema import Table

_METHOD_TABLES = (Table.MethodDef, Table.MethodSpec, Table.MemberRef)


@dataclass(eq=False, slots=True)
class Use:
    """What a token means to an instruction. `target` is the method that it names or runs directly."""

    action: int
    subject: Shape | None = None
    callee: Callee | None = None
    constraint: Shape | None = None
    target: MethodNode | None = None
    dispatches: bool = False
    has_variables: bool = False


def read_use(module: Module, key: int, dispatch: Dispatch) -> Use:
    token, use = key & TOKEN_MASK, Use(key >> ACTION_SHIFT & ACTION_MASK)
    action = use.action
    if action <= JUMP or (
        action == TOKEN and token >> 24 in _METHOD_TABLES and not module.assembly.decoder.is_field(token)
    ):
        use.callee = module.callee(token)
        use.subject = use.callee.owner
        if constraint := key >> CONSTRAINT_SHIFT:
            use.constraint = module.shape(constraint)
            use.has_variables = use.constraint.has_variables
        _bind(use, use.callee, dispatch)
        for argument in use.callee.arguments:
            use.has_variables |= argument.has_variables
    elif action in (LOAD_STATIC, TOUCH_STATIC):
        use.subject = module.member_owner(token)
    elif action in (BOX, NEW_ARRAY):
        use.subject = module.shape(token)
    use.has_variables |= use.subject is not None and use.subject.has_variables
    return use


def _bind(use: Use, callee: Callee, dispatch: Dispatch) -> None:
    """Decide between a direct call and a dispatch."""
    method = use.target = callee.method
    if method is None or method.flags & (VIRTUAL | FINAL) != VIRTUAL or method.owner.is_sealed:
        return
    if use.constraint is None:
        use.dispatches = use.action in (CALL_VIRTUAL, VIRTUAL_POINTER)
    elif (node := use.constraint.definition) is None:
        use.dispatches = True
    elif method.flags & STATIC or dispatch.hierarchy[node].is_value_type or node.module is None:
        erase = dispatch.shapes.erase
        found = dispatch.targets(erase(use.constraint), method, erase(callee.owner)) if node.analysed else []
        use.dispatches = len(found) > 1
        use.target = found[0] if found else method
    else:
        use.dispatches = True
    if use.dispatches:
        use.target = None
