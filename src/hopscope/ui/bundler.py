"""Bundle a page's JavaScript modules, styles and data into one HTML file, with no build step or network request."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from importlib.resources import files
from string import Template
from typing import Any, Literal

PageName = Literal["report", "workbench"]

_IMPORT_STATEMENT = re.compile(r'^import \{[^}]*\} from "\./(\w+)\.js";\n', re.MULTILINE)
_STYLESHEETS = {"report": ("base", "results", "questions"), "workbench": ("base", "results", "questions", "workbench")}
# Only the workbench may send requests, and only to its own server.
_NETWORK_POLICIES = {"report": "img-src data:", "workbench": "img-src 'self' data:; connect-src 'self'"}


def render_page(page_name: PageName, data: Mapping[str, Any]) -> str:
    """Render a self-contained HTML page, with a Content Security Policy that admits only its own script.

    Args:
        page_name: The entry module in `web/`.
        data: The JSON value that the script reads as `data`.

    Returns:
        The HTML document.
    """
    sources: dict[str, str] = {}
    _collect_modules(page_name, sources)
    script = "".join(sources.values())
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{script_hash}'; form-action 'none'; "
        f"{_NETWORK_POLICIES[page_name]}"
    )
    style = "".join(_read_asset(f"{name}.css") for name in _STYLESHEETS[page_name])
    data_json = dump_strict_json(data).replace("<", "\\u003c")  # without "<", no string can close the script element
    template = Template(_read_asset("page.html"))
    return template.substitute(kind=page_name, policy=policy, style=style, script=script, data=data_json)


def dump_strict_json(value: Any) -> str:
    """Serialize `value` as JSON in which NaN and infinity are strings, since `JSON.parse` rejects the bare literals."""
    try:
        return json.dumps(value, allow_nan=False, separators=(",", ":"))
    except ValueError:
        return dump_strict_json(json.loads(json.dumps(value), parse_constant=str))


def _collect_modules(module_name: str, sources: dict[str, str]) -> None:
    """Add a module to `sources` after its imports. Modules share one scope, so top-level names must be unique."""
    if module_name in sources:
        return
    source = _read_asset(f"{module_name}.js")
    for imported_name in _IMPORT_STATEMENT.findall(source):
        _collect_modules(imported_name, sources)
    sources[module_name] = re.sub("(?m)^export ", "", _IMPORT_STATEMENT.sub("", source))


def _read_asset(file_name: str) -> str:
    return files(__package__).joinpath("web", file_name).read_text(encoding="utf-8")
