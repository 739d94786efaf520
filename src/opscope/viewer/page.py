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
_IMPORT = re.compile(r'(?<=from ")\.[^"]+\.js(?=")')


def render_page(data: dict[str, Any]) -> str:
    names = [path.relative_to(_STATIC).as_posix() for path in _STATIC.rglob("*.js")]
    main = {
        f"opscope/{name}": _module(name, lambda name: f"opscope/{name}")
        for name in names
        if not name.startswith("layout/")
    }
    import_map = json.dumps({"imports": main})
    start = 'import "opscope/main.js";'
    hashes = " ".join(
        f"'sha256-{_base64(hashlib.sha256(script.encode()).digest())}'" for script in (import_map, start)
    )
    policy = f"default-src 'none'; script-src data: {hashes}; worker-src data:; style-src 'unsafe-inline'; "
    parts = {
        "policy": policy + "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'",
        "style": (_STATIC / "style.css").read_text(encoding="utf-8"),
        "imports": import_map,
        "start": start,
        # With no `<` left, no name can end the script element or open a comment.
        "data": to_compact_json({**data, "worker": _worker("layout/worker.js")}).replace("<", "\\u003c"),
    }
    return re.sub(
        r"\{\{(\w+)\}\}", lambda slot: parts[slot[1]], (_STATIC / "index.html").read_text(encoding="utf-8")
    )


def to_compact_json(data: Any) -> str:
    return json.dumps(data, separators=(",", ":"), allow_nan=False, check_circular=False)


def _worker(name: str) -> str:
    """A worker has no import map, so each of its modules holds the URLs of those that it imports."""
    return _module(name, _worker)


def _module(name: str, url_of: Callable[[str], str]) -> str:
    source = (_STATIC / name).read_text(encoding="utf-8")
    linked = _IMPORT.sub(
        lambda path: url_of(posixpath.normpath(f"{posixpath.dirname(name) or '.'}/{path[0]}")), source
    )
    return f"data:text/javascript;base64,{_base64(linked.encode())}"


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
