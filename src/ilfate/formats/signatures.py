"""Types and method signatures as values. Metadata, mstat, stripped images and JIT events decode to these."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import replace


class _Type(Struct, frozen=True, gc=False, tag=True, array_like=True):
    """The tag lets a table store any `TypeSig`."""


class NamedType(_Type, frozen=True):
    """A type by its metadata name, as in ``Ns.Outer`1+Inner``. Primitives too: `System.Int32`.

    The assembly takes no part in equality, since IL names a facade where the compiler names the definer.
    """

    name: str
    assembly: str | None = None

    def __eq__(self, other: object) -> bool:
        return type(other) is NamedType and self.name == other.name

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.name)


class GenericInstance(_Type, frozen=True):
    """A generic type with its arguments, those of enclosing types first."""

    definition: NamedType
    arguments: tuple["TypeSig", ...]


class TypeVariable(_Type, frozen=True):
    """`!0`, or `!!0` for a method's own."""

    index: int
    of_method: bool


class ArrayType(_Type, frozen=True):
    """`rank` is None for a vector, `T[]`."""

    element: "TypeSig"
    rank: int | None = None


class ByRefType(_Type, frozen=True):
    element: "TypeSig"


class PointerType(_Type, frozen=True):
    element: "TypeSig"


class ModifiedType(_Type, frozen=True):
    element: "TypeSig"
    modifier: "TypeSig"
    required: bool


class FunctionPointer(_Type, frozen=True):
    signature: "Signature"


TypeSig: TypeAlias = (
    NamedType
    | GenericInstance
    | TypeVariable
    | ArrayType
    | ByRefType
    | PointerType
    | ModifiedType
    | FunctionPointer
)


class Variables(NamedTuple):
    """What to write for `!n` and `!!n`. Where no name is known, they are T, T2... and M, M2..."""

    of_type: Sequence[str] = ()
    of_method: Sequence[str] = ()

    def name(self, index: int, of_method: bool) -> str:
        known = self.of_method if of_method else self.of_type
        if index < len(known):
            return known[index]
        return ("M" if of_method else "T") + (str(index + 1) if index else "")


NO_VARIABLES = Variables()


class Signature:
    """A method's signature. `str()` gives it in metadata names: `instance System.Void <1>(!!0)`.

    The names of its `variables` serve only for display, and take no part in equality.
    """

    __slots__ = ("_text", "generic_arity", "has_this", "parameters", "return_type", "unmanaged", "variables")

    return_type: TypeSig
    parameters: tuple[TypeSig, ...]
    generic_arity: int
    has_this: bool
    unmanaged: bool
    variables: Variables
    _text: str

    def __init__(
        self,
        return_type: TypeSig,
        parameters: tuple[TypeSig, ...],
        generic_arity: int = 0,
        has_this: bool = False,
        unmanaged: bool = False,
        variables: Variables = NO_VARIABLES,
    ) -> None:
        self.return_type, self.parameters, self.generic_arity = return_type, parameters, generic_arity
        self.has_this, self.unmanaged, self.variables, self._text = has_this, unmanaged, variables, ""

    @property
    def _key(self) -> tuple[TypeSig, tuple[TypeSig, ...], int, bool, bool]:
        return self.return_type, self.parameters, self.generic_arity, self.has_this, self.unmanaged

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Signature) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"<Signature {self}>"

    def __str__(self) -> str:
        # Many methods share one signature object.
        if not self._text:
            self._text = spell(type_text(self.return_type), map(type_text, self.parameters), *self._key[2:])
        return self._text

    def named(self, of_type: Sequence[str], of_method: Sequence[str]) -> "Signature":
        """Return this signature with the names of the type's and the method's generic parameters."""
        return Signature(*self._key, Variables(of_type, of_method)) if of_type or of_method else self

    def with_arity(self, arity: int) -> "Signature":
        return Signature(self.return_type, self.parameters, arity, self.has_this, self.unmanaged)

    def map(self, change: Callable[[TypeSig], TypeSig]) -> "Signature":
        """Return this signature with `rewrite(type, change)` in place of each type."""
        parameters = tuple([rewrite(parameter, change) for parameter in self.parameters])
        result = rewrite(self.return_type, change)
        return Signature(result, parameters, self.generic_arity, self.has_this, self.unmanaged)


CANON = NamedType("System.__Canon", "System.Private.CoreLib")
"""Stands for every reference type in shared generic code."""


def spell(returned: str, parameters: Iterable[str], arity: int, has_this: bool, unmanaged: bool) -> str:
    """Return the text of a signature, given that of its types."""
    prefix = "instance " * has_this + "unmanaged " * unmanaged
    return f"{prefix}{returned} {f'<{arity}>' if arity else ''}({', '.join(parameters)})"


def type_text(sig: TypeSig) -> str:
    """Return a type in metadata names, as JSON holds it."""
    # Most are named, and this test is several times quicker than a case.
    if isinstance(sig, NamedType):
        return sig.name
    match sig:
        case GenericInstance():
            return f"{sig.definition.name}<{','.join(map(type_text, sig.arguments))}>"
        case TypeVariable():
            return f"{'!!' if sig.of_method else '!'}{sig.index}"
        case ArrayType():
            return type_text(sig.element) + array_suffix(sig)
        case ByRefType():
            return f"{type_text(sig.element)}&"
        case PointerType():
            return f"{type_text(sig.element)}*"
        case ModifiedType():
            keyword = "modreq" if sig.required else "modopt"
            return f"{type_text(sig.element)} {keyword}({type_text(sig.modifier)})"
        case FunctionPointer():
            return f"method {sig.signature}"


def array_suffix(array: ArrayType) -> str:
    """Return `[]`, `[,]` and so on; `[*]` is the array of rank 1 that is not a vector."""
    return "[*]" if array.rank == 1 else f"[{',' * ((array.rank or 1) - 1)}]"


def rewrite(sig: TypeSig, change: Callable[[TypeSig], TypeSig]) -> TypeSig:
    """Return `sig` with `change` applied to each of its types, the innermost first."""
    match sig:
        case NamedType() | TypeVariable():
            pass
        case GenericInstance():
            definition = change(sig.definition)
            arguments = tuple([rewrite(argument, change) for argument in sig.arguments])
            sig = GenericInstance(
                definition if isinstance(definition, NamedType) else sig.definition, arguments
            )
        case FunctionPointer():
            sig = FunctionPointer(sig.signature.map(change))
        case _:
            sig = replace(sig, element=rewrite(sig.element, change))
    return change(sig)


def unmodified(sig: TypeSig) -> TypeSig:
    """Return `sig` without its outer custom modifiers."""
    while isinstance(sig, ModifiedType):
        sig = sig.element
    return sig


def definition_of(sig: TypeSig) -> tuple[NamedType | None, tuple[TypeSig, ...]]:
    """Return the named type behind `sig` and its arguments; None for an array, a pointer or a variable."""
    if isinstance(sig, GenericInstance):
        return sig.definition, sig.arguments
    return (sig if isinstance(sig, NamedType) else None), ()


Arguments: TypeAlias = tuple[tuple[TypeSig, ...], tuple[TypeSig, ...]]
"""Those of an instantiation: its type's, and the method's own."""


def namespace_of(type_name: str) -> str:
    """Return the namespace of a type's metadata name; the global one is empty."""
    # A compiler-made name in angle brackets may hold dots of its own.
    return type_name.partition("+")[0].partition("<")[0].rpartition(".")[0]


ASYNC_VARIANT = "__<AsyncCallable>"
"""In a symbol: what stands between a type and the method of it whose async variant this is."""
RESUME_STUB = "Internal_CompilerGenerated__Module___<Resume>"
"""The symbol of the variant follows."""
BodyRole: TypeAlias = Literal["async_variant", "async_thunk", "resume_stub"]
"""What a body is to its method under runtime async: its code, an adapter for a task, or what resumes it."""
_TASKS = {f"System.Threading.Tasks.{name}{arity}" for name in ("Task", "ValueTask") for arity in ("", "`1")}


def awaited(signature: Signature) -> Signature | None:
    """Return the signature of a method's async variant, which returns what its task holds."""
    named, arguments = definition_of(signature.return_type)
    if named is None or named.name not in _TASKS:
        return None
    result = arguments[0] if arguments else NamedType("System.Void")
    return Signature(result, signature.parameters, signature.generic_arity, signature.has_this)


def body_role(part: BodyRole | None, is_async: bool | None) -> BodyRole | None:
    """A method that only returns a task has a variant too, and there that is the thunk."""
    if is_async is None or part == "resume_stub":
        return part
    return part if is_async == (part is not None) else "async_thunk"
