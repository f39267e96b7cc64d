"""Asking a running server's admin port, and showing the status that it answers with."""

import contextlib
import json
from http.client import HTTPException
from pathlib import Path
from typing import Annotated
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import typer

from reconciler.cli.options import Format, option
from reconciler.cli.output import show_diagnostics, show_json
from reconciler.model.diagnostics import Diagnostic
from reconciler.model.errors import UserError
from reconciler.model.options import token_in
from reconciler.model.values import Json, clipped, count, elapsed, printable

Url = Annotated[str, option("admin-url", "The admin port of a running serve.", metavar="URL")]
TokenFile = Annotated[Path | None, option("admin-token-file", "Holds the admin port's token.", metavar="FILE")]
DEFAULT_URL = "http://127.0.0.1:8809"

_STATUS_SECONDS = 10
_COMMAND_SECONDS = 600  # A command is answered when its pass has ended, and the server has deadlines of its own.
_MOST_HISTORY = 5
_COLOURS = {
    **dict.fromkeys(("synced", "applied", "resumed", "connected"), "green"),
    **dict.fromkeys(("stalled", "rejected"), "red"),
    **dict.fromkeys(("unreachable", "drift"), "yellow"),
    **dict.fromkeys(("pinned", "suspended"), "blue"),
}


def ask(url: str, token_file: Path | None, route: str, output: Format, body: Json | None = None) -> Json:
    """With a body, it is a command."""
    report = _fetch(url, token_in("--admin-token-file", token_file), route, body)
    if output is Format.json:
        show_json(report)
    else:
        _show(report)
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


def _show(report: Json) -> None:
    """An earlier release's server lacks some members."""
    _row("State", _word(report["state"]), report.get("reason"))
    if source := report.get("source"):
        _row("Source", printable(source))
    for label, stamp in (("Applied", report["applied"]), ("Attempted", report["attempted"])):
        cells = [stamp["revision"][:12], _time(stamp["at"]), _short(stamp.get("subject"))] if stamp else ["nothing yet"]
        _row(label, *cells)
    _row("Servers", ", ".join(f"{s['name']} ({count(s['tools'], 'tool')})" for s in report["servers"]) or "none")
    for server in report["servers"]:
        for upstream in server["upstreams"]:
            health = (
                _word("connected") if upstream["connected"] else typer.style(printable(upstream["error"]), fg="red")
            )
            _row("Upstream", f"{server['name']}/{upstream['id']} {health}")
            for drift in upstream["drift"]:
                _row("", _word("drift"), printable(drift["message"]))
    if report["history"]:
        typer.echo(f"\n{'WHEN':<22}{'OUTCOME':<13}{'REVISION':<14}{'TOOK':>7}  COMMIT AND PLAN")
    for event in report["history"][:_MOST_HISTORY]:
        first, *more = map(_short, filter(None, (event.get("subject"), event["summary"])))
        revision, took = (event["revision"] or "")[:12], elapsed(event["seconds"]) if event["seconds"] else ""
        typer.echo(f"{_time(event['at']):<22}{_word(event['outcome'], 13)}{revision:<14}{took:>7}  {first}")
        for line in more:
            typer.echo(f"{'':<58}{typer.style(line, dim=True)}")
    if report["diagnostics"]:
        typer.echo()
        fields = Diagnostic.__dataclass_fields__
        show_diagnostics(Diagnostic(**{name: each[name] for name in fields}) for each in report["diagnostics"])


def _row(label: str, *cells: str | None) -> None:
    typer.echo(f"{label:<11}{'  '.join(filter(None, cells))}")


def _word(word: str, width: int = 0) -> str:
    return typer.style(word.ljust(width), fg=_COLOURS.get(word), bold=True)


def _time(at: str) -> str:
    return f"{at[:19]}Z"


def _short(text: str | None) -> str:
    return clipped(printable(text or ""), 60)
