"""One file that holds the template, the style, the script and the data, and may load nothing else."""

import hashlib
import html
import zlib
from base64 import b64encode
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from string import Template

import msgspec
import numpy as np

from ilfate.base.files import StrPath
from ilfate.base.output import atomic_output, protecting_inputs
from ilfate.base.progress import progress
from ilfate.base.text import printable
from ilfate.build import Build, question
from ilfate.jit.trace import Trace
from ilfate.queries.report.gather import gather_report
from ilfate.render.build import build_title
from ilfate.render.report.data import sections

_COMPRESSION = 4
_STYLES = ("base", "cards", "workspace", "detail", "charts", "narrow")
# They share one scope. Each runs after those whose constants it needs.
_SCRIPTS = (
    *("dom", "format", "route", "data", "parts", "grid", "search", "query", "squarify", "lanes", "detail"),
    *("overview", "treemap", "methods", "growth", "timeline", "calls", "inlining", "warnings", "main"),
)


@question
def write_report(
    build: Build, path: StrPath, *, baseline: Build | None = None, traces: Iterable[Trace] = ()
) -> None:
    """Write one self-contained HTML page: sizes, fates, reasons, call sites, inlining and warnings.

    With a `baseline` it shows growth and its causes, and with `traces` a timeline of compilations.
    """
    # The file is opened first, so that a bad path is refused before the work.
    traces = list(traces)
    inputs = [*build.manifest.paths, *(baseline.manifest.paths if baseline else ())]
    with protecting_inputs(inputs + [Path(trace.name) for trace in traces]), atomic_output(path) as file:
        report = gather_report(build, baseline=baseline, traces=traces)
        with progress(f"Writing {path}"):
            data = "\n".join(_embedded(name, value) for name, value in sections(build, baseline, report))
            file.write(_page(build_title(build), data).encode())


def _page(title: str, data: str) -> str:
    style = "\n".join(_source(f"style/{name}.css") for name in _STYLES)
    script = "\n".join(_source(f"script/{name}.js") for name in _SCRIPTS)
    return Template(_source("page.html")).substitute(
        title=html.escape(printable(title)),
        style=f"<style>{style}</style>",
        style_hash=_hash(style),
        script=f'<script type="module">{script}</script>',
        script_hash=_hash(script),
        data=data,
    )


def _source(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _hash(text: str) -> str:
    return "sha256-" + b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _embedded(name: str, value: object) -> str:
    """In base64, no name can close the element that holds it."""
    packed = b64encode(zlib.compress(msgspec.json.encode(_plain(value)), _COMPRESSION)).decode()
    return f'<script type="application/octet-stream" id="data-{name}">{packed}</script>'


def _plain(value: object) -> object:
    """Return a value as JSON can hold it, with control and direction marks spelled out."""
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if item is None or type(item) is int else _plain(item) for item in value]
    return _plain(msgspec.structs.asdict(value)) if isinstance(value, msgspec.Struct) else value
