"""The viewer as one HTML page, with its modules as data URLs, so that it also works from a file."""

from __future__ import annotations

import base64
import hashlib
import json
import posixpath
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

_STATIC = Path(__file__).parent / "static"
_START_SCRIPT = 'import "opscope/main.js";'
_IMPORT_PATH = re.compile(r'(?<=from ")\.[^"]+\.js(?=";)')
"""The relative path in `import … from "./x.js";`. JSDoc's imports of types have no semicolon."""
_COMMENT = re.compile(r"^ *(?://.*|/\*\*(?:[^*]|\*(?!/))*\*/)\n", re.MULTILINE)
"""One that has its lines to itself. Those are a third of the source, which the browser has to decode."""
_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}")
"""A name in double braces, in `index.html`."""


def render_page(data: dict[str, Any]) -> str:
    """The whole page, with `data` as the `pageData` of `static/scene.js`."""
    import_map = _import_map()
    data_json = to_compact_json({**data, "worker": _worker_url("layout/worker.js")})
    parts = {
        "policy": _content_security_policy([import_map, _START_SCRIPT]),
        "style": _read_static("style.css"),
        "imports": import_map,
        "start": _START_SCRIPT,
        # With no `<` left, no name can end the script element or open a comment.
        "data": data_json.replace("<", "\\u003c"),
    }
    return _PLACEHOLDER.sub(lambda match: parts[match[1]], _read_static("index.html"))


def to_compact_json(data: Any) -> str:
    """JSON without spaces. Raises ValueError for NaN and infinity, which a browser would not parse."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False, check_circular=False)


def _content_security_policy(inline_scripts: list[str]) -> str:
    """A policy that runs only these scripts and data URLs, and lets the page reach only its own server."""
    digests = [hashlib.sha256(script.encode()).digest() for script in inline_scripts]
    hashes = " ".join(f"'sha256-{_base64(digest)}'" for digest in digests)
    return (
        f"default-src 'none'; script-src data: {hashes}; worker-src data:; style-src 'unsafe-inline'; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
    )


def _import_map() -> str:
    """The JSON that maps a specifier such as `opscope/main.js` to that module's data URL."""
    imports = {}
    for path in sorted(_STATIC.rglob("*.js")):
        module = path.relative_to(_STATIC).as_posix()
        imports[_specifier(module)] = _data_url(module, _specifier)
    return json.dumps({"imports": imports})


def _specifier(module: str) -> str:
    return f"opscope/{module}"


def _worker_url(module: str) -> str:
    """The data URL of a module with those of its imports inside it, since a worker has no import map."""
    return _data_url(module, _worker_url)


def _data_url(module: str, link: Callable[[str], str]) -> str:
    """A module as a data URL. Relative imports do not work there, so `link` gives what to import instead."""
    folder = posixpath.dirname(module)

    def link_import(match: re.Match[str]) -> str:
        return link(posixpath.normpath(posixpath.join(folder, match[0])))

    source = _IMPORT_PATH.sub(link_import, _COMMENT.sub("", _read_static(module)))
    return f"data:text/javascript;base64,{_base64(source.encode())}"


def _read_static(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
