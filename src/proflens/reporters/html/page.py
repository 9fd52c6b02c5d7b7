"""One file: the bundle, and the data compressed.

Users' text travels only inside the data, which is base64, so nothing in it can end an element.
"""

import base64
import gzip
import hashlib
import html
from importlib import resources
from typing import Any

import msgspec
import numpy as np

from proflens.reporters.escaping import visible
from proflens.reporters.html.rules import RULES
from proflens.views.records import Record

_PAGE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{title}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
<noscript>This report needs JavaScript. <code>proflens report</code> prints it as text.</noscript>
<div id="report"></div>
<script id="data" type="application/gzip">{data}</script>
<script>{script}</script>
</body>
</html>
"""
_FIGURES = frozenset({int, bool, float, type(None)})  # most of a large page
_FRAME_STYLE = "width:100%;height:640px;resize:vertical;border:1px solid #8884;border-radius:8px"


def whole(data: Record) -> str:
    """All ASCII, so that it survives any stream's encoding."""
    data = _shown(data | {"rules": RULES}) | {"licenses": _asset("LICENSES.txt")}
    packed = gzip.compress(msgspec.json.encode(data, enc_hook=_plain), compresslevel=6, mtime=0)
    script = _asset("report.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return _PAGE.format(
        policy=f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:",
        title=html.escape(data["title"]).encode("ascii", "xmlcharrefreplace").decode(),
        style=_asset("report.css"),
        data=base64.b64encode(packed).decode(),
        script=script,
    )


def framed(document: str) -> str:
    """A page inside another, such as a notebook. Neither one's styles or scripts reach the other."""
    return (
        f'<iframe title="proflens report" sandbox="allow-scripts" style="{_FRAME_STYLE}" '
        f'srcdoc="{html.escape(document)}"></iframe>'
    )


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8").strip()


def _shown(value: Any) -> Any:
    if isinstance(value, str):
        return visible(value, "utf-8")
    if isinstance(value, dict):
        return {key: item if type(item) in _FIGURES else _shown(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [item if type(item) in _FIGURES else _shown(item) for item in value]
    return value


def _plain(value: object) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise NotImplementedError(type(value))
