"""Sentry events: finding the frames of the image, and filling in Sentry's own fields."""

import json
import re
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from ilfate.managed.display import method_name
from ilfate.queries.symbolicate.escapes import regex
from ilfate.queries.symbolicate.logged import HEX, AddressKind, Edit, LogFrame
from ilfate.queries.symbolicate.results import Frame, Place

START = r'"(?:stacktrace|debug_meta)"\s*+:\s*+\{'
_NATIVE = ("elf", "pe", "macho", "symbolic")
_GUID = r"[0-9a-fA-F]{8}(?:-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}"

_Object = dict[str, Any]


def frames_of(text: str, is_ours: Callable[[str, str | None], bool]) -> list[LogFrame]:
    """Return each stack's frames from the top down, which is from right to left."""
    images = [image for array in _arrays(text, "images") for _, _, image in array]
    ours = [image for image in images if image.get("type") in _NATIVE and is_ours(*_identity(image))]
    frames = []
    for array in _arrays(text, "frames"):
        is_new = True
        for depth, (start, end, frame) in enumerate(reversed(array)):
            offset = _offset(frame, images, ours, is_ours)
            if offset is not None:
                kind = AddressKind.RETURN if depth else AddressKind.EITHER
                logged = LogFrame(json.dumps(frame), start, end, kind, Edit.SENTRY_JSON)
                logged.image_offset, logged.ours, logged.is_top = offset, True, is_new
                frames.append(logged)
            is_new = offset is None
    return frames


def _offset(
    frame: _Object, images: list[_Object], ours: list[_Object], is_ours: Callable[[str, str | None], bool]
) -> int | None:
    address, base = _address(frame.get("instruction_addr")), _address(frame.get("image_addr"))
    mode = frame.get("addr_mode") or "abs"
    if address is None:
        return None
    if mode != "abs":
        return address if any(mode == f"rel:{images.index(image)}" for image in ours) else None
    for image in ours:
        start, size = _address(image.get("image_addr")), _address(image.get("image_size")) or 0
        if start is not None and (start == base or 0 <= address - start < size):
            return address - start
    return address - base if base is not None and is_ours(str(frame.get("package")), None) else None


def _address(value: object) -> int | None:
    if isinstance(value, str):
        return int(value, 16) if regex(f"0x{HEX}").fullmatch(value) else None
    return value if isinstance(value, int) and 0 <= value < 1 << 64 else None


def _identity(image: _Object) -> tuple[str, str | None]:
    """An ELF file's debug id is the start of its build id, read as a Windows GUID."""
    path, found = str(image.get("code_file")), regex(_GUID).match(str(image.get("debug_id")))
    if image["type"] != "elf":
        return path, found and found[0]
    if code_id := image.get("code_id"):
        return path, str(code_id)
    return path, found and uuid.UUID(found[0]).bytes_le.hex()


def _arrays(text: str, key: str) -> Iterator[list[tuple[int, int, _Object]]]:
    """Yield the objects of each array that has this name, with their spans."""
    position, decoder = 0, json.JSONDecoder()
    while found := regex(rf'"{key}"\s*+:\s*+\[\s*+(?=\{{)').search(text, position):
        objects = []
        while found:
            try:
                value, position = decoder.raw_decode(text, found.end())
            except (ValueError, RecursionError):
                # The event is cut short here. What came before it is still good.
                return
            objects.append((found.end(), position, value))
            found = regex(r"\s*+,\s*+(?=\{)").match(text, position)
        yield objects


def filled(old: str, frame: Frame, remarks: str) -> str:
    """Return a frame's object with its name and place, and after it one for each inlined method."""
    given = json.loads(old)
    name = method_name(frame.method) if frame.method else frame.symbol or ""
    objects = [given | _members(name + remarks, frame)]
    shared = {key: given[key] for key in ("in_app", "package", "image_addr") if key in given}
    objects += (shared | _members(str(place.method), place) for place in reversed(frame.inlined))
    indents = re.search(r"(\r?\n[ \t]*)\}\Z", old)
    if indents is None:
        return ",".join(json.dumps(each, separators=(",", ":")) for each in objects)
    return ",\n".join(json.dumps(each, indent=2) for each in objects).replace("\n", indents[1])


def _members(name: str, place: Place) -> _Object:
    members = {
        "function": name,
        "abs_path": place.file,
        "filename": place.file and re.split(r"[/\\]", place.file)[-1],
        "lineno": place.line,
        "pre_context": [each.text for each in place.source if each.line < (place.line or 0)],
        "context_line": next((each.text for each in place.source if each.line == place.line), None),
        "post_context": [each.text for each in place.source if place.line and each.line > place.line],
        "source_link": place.source_url,
    }
    return {key: value for key, value in members.items() if value}
