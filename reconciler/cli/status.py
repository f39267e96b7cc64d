import json
from http.client import HTTPException
from typing import Annotated
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import typer

from reconciler.cli import options
from reconciler.cli.options import Format, option
from reconciler.cli.output import show_diagnostics, show_json
from reconciler.model.diagnostics import Diagnostic
from reconciler.model.errors import UserError
from reconciler.model.values import Json, clipped, count, printable

_TIMEOUT = 10
_MOST_HISTORY = 5


def status(
    admin_url: Annotated[
        str, option("admin-url", "The admin port of a running serve.", metavar="URL")
    ] = "http://127.0.0.1:8809",
    output: options.Output = Format.text,
) -> None:
    """Show what a running server is serving, and why. Exit 1 unless it is synced."""
    report = _fetch(admin_url)
    if output is Format.json:
        show_json(report)
    else:
        _show(report)
    raise typer.Exit(0 if report["state"] == "synced" else 1)


def _fetch(admin_url: str) -> Json:
    if not admin_url.startswith(("http://", "https://")) or "@" in admin_url:
        raise UserError("--admin-url needs a plain URL, such as http://127.0.0.1:8809")
    try:
        with build_opener(ProxyHandler({})).open(f"{admin_url.rstrip('/')}/status", timeout=_TIMEOUT) as response:
            report = json.load(response)
    except HTTPError as error:
        raise UserError(
            f"{admin_url} answered {error.code}; give the admin port, on loopback, as --admin-url"
        ) from None
    except OSError as error:
        reason = getattr(error, "reason", error)
        raise UserError(f"cannot reach {admin_url} ({reason}); start serve, or correct --admin-url") from None
    except (ValueError, HTTPException):
        report = None
    if not isinstance(report, dict) or "state" not in report:
        raise UserError(f"{admin_url} is not a reconciler's admin port; correct --admin-url")
    return report


def _show(report: Json) -> None:
    def row(label: str, text: str) -> None:
        typer.echo(f"{label:<11}{text}")

    row("State", typer.style(report["state"], fg="green" if report["state"] == "synced" else "red", bold=True))
    for label, stamp in (("Applied", report["applied"]), ("Attempted", report["attempted"])):
        row(label, f"{stamp['revision'][:12]}  {stamp['at']}" if stamp else "nothing yet")
    row("Servers", ", ".join(f"{s['name']} ({count(s['tools'], 'tool')})" for s in report["servers"]) or "none")
    for server in report["servers"]:
        for upstream in server["upstreams"]:
            health = (
                typer.style("connected", fg="green")
                if upstream["connected"]
                else typer.style(printable(upstream["error"]), fg="red")
            )
            row("Upstream", f"{server['name']}/{upstream['id']} {health}")
            for drift in upstream["drift"]:
                row("", f"{typer.style('drift', fg='yellow')}  {printable(drift['message'])}")
    for index, event in enumerate(report["history"][:_MOST_HISTORY]):
        summary = clipped(printable(event["summary"]), 70)
        row("" if index else "History", f"{(event['revision'] or '')[:12]:<12}  {event['outcome']:<11}  {summary}")
    if report["diagnostics"]:
        typer.echo()
        fields = Diagnostic.__dataclass_fields__
        show_diagnostics(Diagnostic(**{name: each[name] for name in fields}) for each in report["diagnostics"])
