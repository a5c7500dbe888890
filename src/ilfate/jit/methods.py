"""Modules and methods as a trace names them, and their identities."""

import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Literal

from ilfate.base.answers import published
from ilfate.base.errors import InputError
from ilfate.base.ids import Token
from ilfate.formats.nettrace.names import is_exact, parse_signature, parse_type, parse_type_argument
from ilfate.formats.nettrace.runtime import Names
from ilfate.formats.signatures import BodyRole, Signature, TypeSig, awaited, body_role
from ilfate.managed.display import method_name
from ilfate.managed.generated import written
from ilfate.managed.identity import MethodIdentity, NamesMethod
from ilfate.managed.matching import traced_signature

if TYPE_CHECKING:
    from ilfate.managed.assembly import Assembly

# The keys that sign .NET, ASP.NET Core and the desktop frameworks.
_FRAMEWORK_KEYS = re.compile(
    "PublicKeyToken=(7cec85d7bea7798e|b03f5f7f11d50a3a|cc7b13ffcd2ddd51"
    "|b77a5c561934e089|adb9793829ddae60|31bf3856ad364e35)"
)
_DYNAMIC_TYPE = "dynamicClass"
_METHOD_DEF = 0x06000000


@dataclass(eq=False)
class TracedModule:
    """A loaded module. Its fields are None until the trace describes it, which may be at its very end."""

    folders: Sequence[Path] = ()
    """Where else to look for the file."""
    path: str | None = None
    """On the traced machine. A module that was made in memory has only a name here."""
    full_name: str | None = None
    """Of its assembly, with version and key."""
    ready_to_run: bool | None = None
    """Whether the runtime used its precompiled code."""
    pdb_id: uuid.UUID | None = None
    is_dynamic: bool | None = None

    @property
    def assembly(self) -> str | None:
        return self.full_name and self.full_name.partition(", Version=")[0]

    @property
    def is_framework(self) -> bool | None:
        return None if self.full_name is None else _FRAMEWORK_KEYS.search(self.full_name) is not None

    def could_be(self, file: "Assembly") -> bool:
        """Return False if the PDB ids show that a file is another build of this module."""
        return self.pdb_id is None or any(view.guid == self.pdb_id for view in file.pe.codeviews())

    @cached_property
    def file(self) -> "Assembly | None":
        """The module's file, if it is at hand."""
        recorded = self.path or ""
        places = [folder / PureWindowsPath(recorded).name for folder in self.folders]
        # A trace must not send us to a network share.
        if Path(recorded).is_absolute() and not PureWindowsPath(recorded).drive.startswith("\\\\"):
            places.append(Path(recorded))
        return next(filter(None, map(self._open, places)), None)

    def _open(self, path: Path) -> "Assembly | None":
        """Return the file if it is this module. Anything else of that name is simply another file."""
        try:
            if not path.is_file():
                return None
            from ilfate.base.files import DiskFile
            from ilfate.managed.assembly import Assembly

            file = Assembly(DiskFile(path))
            return file if self.could_be(file) else None
        except (InputError, OSError):
            return None


class TracedMethod:
    """One instantiation of a method. `str()` gives its name, as in `Ns.Box<int>::Put(T)`."""

    __slots__ = ("_argument_names", "_identity", "_is_from_file", "module", "names", "token")

    token: Token | None

    def __init__(
        self,
        names: Names,
        module: TracedModule | None = None,
        token: int = 0,
        argument_names: Sequence[str] | None = None,
    ) -> None:
        self._argument_names = argument_names
        self.names = names
        """Type, name and signature in the runtime's own words."""
        self.module = module
        self.token = Token(token) if token else None
        self._identity: MethodIdentity | None = None
        self._is_from_file = False

    def __repr__(self) -> str:
        return f"TracedMethod({str(self)!r})"

    def __str__(self) -> str:
        return self.display()

    def display(self, *, assembly: bool = False) -> str:
        return method_name(self.identity, self.type_arguments, self.method_arguments or (), assembly=assembly)

    @property
    def label(self) -> str:
        """The name in a list of methods from many assemblies. The framework's go without theirs."""
        return self.display(assembly=self.module is not None and not self.module.is_framework)

    @published
    def assembly(self) -> str | None:
        return None if self.module is None else self.module.assembly

    @published
    def type(self) -> str:
        """The metadata name of the declaring type."""
        return parse_type(self.names[0])[0]

    @published
    def name(self) -> str:
        return self.names[1]

    @published
    def signature(self) -> Signature | None:
        return self.identity.signature

    @published
    def type_arguments(self) -> tuple[TypeSig, ...]:
        """Those of the declaring type."""
        return parse_type(self.names[0])[1]

    @published
    def method_arguments(self) -> tuple[TypeSig, ...] | None:
        """A generic method's own. A trace has them only if it asked for `GENERIC_ARGUMENT_KEYWORDS`.

        A nested type has only its innermost name here; compare through `matching.traced_type`.
        """
        if self._argument_names is None:
            return None if self.names[2].startswith(("generic ", "instance generic ")) else ()
        arguments = tuple(filter(None, map(parse_type_argument, self._argument_names)))
        return arguments if len(arguments) == len(self._argument_names) else None

    @property
    def is_dynamic(self) -> bool:
        """Whether the runtime or the program made it while running, so that no assembly defines it."""
        return self.token is None and self.names[0] == _DYNAMIC_TYPE

    @property
    def identity(self) -> MethodIdentity:
        """The definition. Its signature is the file's where that is at hand, else the runtime's text."""
        # A live trace may describe the module only later.
        if self._identity is None or (self._identity.assembly is None and self.assembly):
            self._identity = self._read_identity()
        return self._identity

    def _read_identity(self) -> MethodIdentity:
        signature, module = parse_signature(self.names[2]), self.module
        # The file also has the names of generic parameters, and leads to a lambda's line.
        is_plain = is_exact(self.names[2]) and "`" not in self.type and not written(self.type, self.name)
        file = module.file if self.token and signature and module and module.path else None
        if file and (file.has_runtime_async or not is_plain) and (rid := self.row_in(file)):
            self._is_from_file = True
            return file.identity(rid)
        if signature and self._argument_names:
            signature = signature.with_arity(len(self._argument_names))
        return MethodIdentity(self.assembly, self.type, self.name, signature, self.token)

    def row_in(self, file: "Assembly") -> int | None:
        """Return the row of this method's token, if that is this method there."""
        rid = (self.token or 0) - _METHOD_DEF
        if not 0 < rid <= file.method_count:
            return None
        found = file.identity(rid)
        is_named = (found.assembly, found.type, found.name) == (self.assembly, self.type, self.name)
        declared = traced_signature(file.signature(rid))
        return rid if is_named and self.short_signature in (None, declared, _variant_of(file, rid)) else None

    @property
    def role(self) -> BodyRole | None:
        """What this code is to its method under runtime async, as far as the trace and the file tell."""
        if self.is_dynamic:
            return "resume_stub" if self.name == "IL_STUB_AsyncResume" else None
        file = self.module.file if self.token and self.module and self.module.path else None
        if not (file and file.has_runtime_async and (rid := self.row_in(file))):
            return None
        is_variant = self.short_signature == _variant_of(file, rid)
        return body_role("async_variant" if is_variant else None, file.is_async(rid))

    @property
    def short_signature(self) -> Signature | None:
        """As much as every trace has. Compare it with the `traced_signature` of one from metadata."""
        signature = parse_signature(self.names[2])
        return signature and traced_signature(signature)

    @property
    def is_exact(self) -> bool:
        """Whether `identity` surely has the signature that metadata gives."""
        return is_exact(self.names[2]) or (self.signature is not None and self._is_from_file)


def _variant_of(file: "Assembly", rid: int) -> Signature | None:
    variant = awaited(file.signature(rid)) if file.has_runtime_async else None
    return variant and traced_signature(variant)


class NamesTracedMethod(NamesMethod):
    """Gives a value that has a `traced` method the fields by which JSON names one."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def traced(self) -> TracedMethod | None: ...

    @property
    def identity(self) -> MethodIdentity | None:
        return self.traced.identity if self.traced else None

    @published
    def type_arguments(self) -> tuple[TypeSig, ...] | None:
        return self.traced.type_arguments if self.traced else None

    @published
    def method_arguments(self) -> tuple[TypeSig, ...] | None:
        return self.traced.method_arguments if self.traced else None


class UnknownMethod(NamesTracedMethod):
    """The target of an indirect call, or a frame that the trace does not name. All its fields are None."""

    traced = None

    def __bool__(self) -> Literal[False]:
        return False


UNKNOWN_METHOD = UnknownMethod()
