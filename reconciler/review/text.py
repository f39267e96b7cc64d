"""The plan for a terminal."""

from collections.abc import Iterator

from typer import style

from reconciler.model.values import printable
from reconciler.plan.changes import SIGNS
from reconciler.plan.grading import Graded
from reconciler.review.details import details
from reconciler.review.report import Report

_COLOURS = {"breaking": "red", "security": "magenta", "safe": "green", "+": "green", "-": "red", "~": "yellow"}


def as_text(report: Report) -> Iterator[str]:
    """All but the diagnostics."""
    if report.baseline:
        yield f"Compared with {report.baseline.description}."
        yield from report.notes
        yield ""
    for graded in report.changes:
        yield from _change(report, graded)
        yield ""
    for server, methods in report.notifications.items():
        yield f"Clients of {server} will be sent:"
        yield from (f"    {method}" for method in methods)
    if report.changes:
        yield from [""] if report.notifications else [report.silence, ""]
    gravest = "breaking" if report.errors else report.changes[0].grade if report.changes else "safe"
    yield style(f"{report.verdict}.", fg=_COLOURS[gravest], bold=True)


def _change(report: Report, graded: Graded) -> Iterator[str]:
    change = graded.change
    sign = SIGNS[change.action]
    heading = style(f"{sign} {change.kind} {printable(change.label)}", fg=_COLOURS[sign], bold=True)
    yield f"{heading} of {change.server}" if change.kind in ("widget", "resource") else heading
    for finding in graded.findings:
        place = report.place(graded, finding)
        tag = style(f"[{finding.code}]" + (printable(f" {place.file}:{place.line}") if place else ""), dim=True)
        yield f"    {style(f'{finding.grade:<8}', fg=_COLOURS[finding.grade], bold=True)}  {finding.message} {tag}"
    # The bar also keeps users' text from starting a line, where a CI runner would take `::` for a command.
    for mark, text in details(graded):
        yield f"    {style('|', dim=True)} {style(f'{mark} {text}'.rstrip(), fg=_COLOURS.get(mark))}"
