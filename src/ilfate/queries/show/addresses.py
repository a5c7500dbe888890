"""From an address, as a user writes it, to the method whose code holds it."""

import re
from pathlib import PureWindowsPath

import numpy as np

from ilfate.base.arrays import NONE
from ilfate.base.errors import InputError, NoMatchError
from ilfate.build import Build
from ilfate.builds.manifest import Role
from ilfate.index.mangling import definition_keys, is_compiler_made_symbol
from ilfate.managed.patterns import Pattern
from ilfate.queries.methods import Selection, select_methods

# As in `0x6acc5`, `App+0x6acc5` and `App!<BaseAddress>+0x6acc5`.
_ADDRESS = re.compile(
    r"(?:(?P<module>[^!+:*]*?)(?:!<BaseAddress>\+|\+|!))?0x(?P<digits>[0-9a-f`]{1,32})", re.IGNORECASE
)
_LISTED = 4
_AS_LINKED = "give an address as linked, or NAME+0xOFFSET; 'ilfate symbolicate' reads a running program's"


def select(build: Build, subject: str | int | Pattern) -> tuple[Selection, int | None]:
    """Return what a pattern selects; or else what holds an address, and that address as linked."""
    if isinstance(subject, int):
        return _at_address(build, subject, None)
    found = _ADDRESS.fullmatch(subject.strip()) if isinstance(subject, str) else None
    if found and (digits := found["digits"].replace("`", "")):
        return _at_address(build, int(digits, 16), found["module"])
    return select_methods(build, [subject]), None


def _at_address(build: Build, number: int, module: str | None) -> tuple[Selection, int]:
    """After a module, which may be empty, the number counts from the start of its image."""
    if build.precompiled is not None:
        return _in_assemblies(build, number, module or ""), number
    address = _linked(build, number, module)
    row = build.bodies.row_at(address)
    if row is None and (image := build.native.image) is not None and address not in image.managed_code:
        row = _behind_stub(build, address)
    if row is not None:
        declared, symbol, inputs = build.bodies.declared[row], build.bodies.table.symbols[row], build.inputs
        assemblies = [declared.assembly or ""] if declared else inputs.assemblies_of_symbol(symbol)
        own = set(assemblies) <= set(inputs.application)
        index = build.index_of(inputs.application if own else assemblies)
        if (holder := index.ownership.holders[row]) != NONE:
            return Selection(index, np.flatnonzero(index.ownership.holder_of == holder)), address
    raise NoMatchError(f"{address:#x} is {_what_else(build, address)}")


def _linked(build: Build, number: int, module: str | None) -> int:
    image = build.native.image
    binary = image or build.native.symbols
    if binary is None:
        raise build.lacks(Role.IMAGE, "an address needs")
    names = {build.name.lower(), _stem(build.name), _stem(binary.buffer.name), ""}
    if module is not None and names.isdisjoint((module.lower(), _stem(module))):
        raise NoMatchError(f"{module} is another module than {build.name}")
    address = number + (0 if module is None else binary.base)
    end = image.base + image.size if image else max((s.addresses.stop for s in binary.sections), default=0)
    if not binary.base <= address < end:
        cause = f"the address {address:#x} is outside the image, which spans {binary.base:#x} to {end:#x}"
        raise InputError(binary.buffer.name, cause, _AS_LINKED)
    return address


def _stem(path: str) -> str:
    return PureWindowsPath(path).stem.lower()


def _behind_stub(build: Build, address: int) -> int | None:
    image = build.native.image
    section = image and image.section_at(address)
    target = image.unboxing_target(address) if image and section and section.executable else None
    return None if target is None else build.bodies.row_at(target)


def _what_else(build: Build, address: int) -> str:
    image, symbols = build.native.image, build.native.symbols
    binary = image or symbols
    assert binary is not None
    row = None if symbols is None else symbols.code_symbols.ranges.find(address)
    name = None if symbols is None or row is None else symbols.code_symbols.names[row]
    section = next((each for each in binary.sections if address in each.addresses), None)
    if address not in binary.managed_code:
        if section is not None and section.executable:
            return f"in {f'{name}: ' if name else ''}the native runtime or a stub, not a managed method"
        where = "between the sections" if section is None else f"in the data of {section.name}"
        return f"{where}, not in a method"
    if name is not None and is_compiler_made_symbol(name, definition_keys([name])[0]):
        return f"in {name}, which the compiler made: it has no IL and no definition"
    if name is not None:
        return f"in {name}, but no assembly, mstat or binary at hand says which method that is"
    if symbols is not None or (image is not None and image.extents.ranges.find(address) is None):
        return "in the padding between two methods"
    return "in a body that the image does not name; the symbol file would"


def _in_assemblies(build: Build, address: int, module: str) -> Selection:
    precompiled, names = build.precompiled, [entry.name for entry in build.inputs.entries]
    assert precompiled is not None
    if not any(module.lower() in (file.name.lower(), _stem(file.name)) for file in build.manifest.composites):
        names = [name for name in names if module.lower() in ("", name.lower(), f"{name.lower()}.dll")]
    if not names:
        raise NoMatchError(f"{build.name} has no assembly called {module}")
    files = {
        name: file for name in names if (file := precompiled.file(name)) and 0 <= address < file.pe.image_size
    }
    if not files:
        cause = f"the address {address:#x} is outside the image"
        raise InputError(build.location, cause, "give an offset from the start of a precompiled DLL")
    assemblies = [
        name
        for name, file in files.items()
        if any(0 <= address - body.address < body.size for body in precompiled.code_of(file, name))
    ]
    if len(assemblies) > 1:
        listed = ", ".join(assemblies[:_LISTED]) + ", ..." * (len(assemblies) > _LISTED)
        cause = f"{len(assemblies)} assemblies have code at {address:#x} ({listed})"
        raise InputError(build.location, cause, f"choose one, as in {assemblies[0]}+{address:#x}")
    if not assemblies:
        raise NoMatchError(f"{address:#x} is in no precompiled method")
    index = build.index_of(assemblies)
    holders = index.ownership.holders[precompiled.bodies(assemblies).rows_at(address)]
    if holders[0] == NONE:
        raise NoMatchError(f"{address:#x} is in generic code of another assembly than {assemblies[0]}")
    return Selection(index, holders)
