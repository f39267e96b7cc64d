"""Asking a running server's admin port, which answers every request with the status."""

import contextlib
import json
from http.client import HTTPException
from pathlib import Path
from typing import Annotated
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from reconciler.cli.operate.display import show_status
from reconciler.cli.options import Format, file_option, option
from reconciler.cli.output import show_json
from reconciler.model.errors import UserError
from reconciler.model.options import token_in
from reconciler.model.values import Json

Url = Annotated[str, option("admin-url", "The admin port of a running serve.", metavar="URL")]
TokenFile = Annotated[Path | None, file_option("admin-token-file", "Holds the admin port's token.")]
DEFAULT_URL = "http://127.0.0.1:8809"

_STATUS_SECONDS = 10
_COMMAND_SECONDS = 600  # A command is answered when its pass has ended, and the server has deadlines of its own.


def ask(url: str, token_file: Path | None, route: str, output: Format, body: Json | None = None) -> Json:
    """With a body, it is a command."""
    report = _fetch(url, token_in("--admin-token-file", token_file), route, body)
    if output is Format.json:
        show_json(report)
    else:
        show_status(report)
    return report


def _fetch(url: str, token: str | None, route: str, body: Json | None) -> Json:
    if not url.startswith(("http://", "https://")) or "@" in url:
        raise UserError("--admin-url needs a plain URL, such as http://127.0.0.1:8809")
    data, timeout = (None, _STATUS_SECONDS) if body is None else (json.dumps(body).encode(), _COMMAND_SECONDS)
    try:
        request = Request(f"{url.rstrip('/')}/{route}", data, {"Content-Type": "application/json"})
        if token:
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        with build_opener(ProxyHandler({})).open(request, timeout=timeout) as response:
            report = json.load(response)
    except HTTPError as error:
        raise UserError(_reason(url, error)) from None
    except OSError as error:
        reason = getattr(error, "reason", error)
        raise UserError(f"cannot reach {url} ({reason}); start serve, or correct --admin-url") from None
    except (ValueError, HTTPException):
        report = None
    if not isinstance(report, dict) or "state" not in report:
        raise UserError(f"{url} is not a reconciler's admin port; correct --admin-url")
    return report


def _reason(url: str, error: HTTPError) -> str:
    if error.code == 401:
        return f"{url} needs its token; give it in --admin-token-file"
    with contextlib.suppress(ValueError, LookupError, TypeError):
        if error.code in (403, 409, 421, 503):
            return str(json.load(error)["error_description"])
    return f"{url} answered {error.code}; give the admin port, on loopback, as --admin-url"
