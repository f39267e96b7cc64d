from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reconciler.cli import options
from reconciler.cli.options import option
from reconciler.cli.output import show_diagnostics, show_json
from reconciler.model.errors import UserError
from reconciler.model.values import printable

if TYPE_CHECKING:
    from reconciler.review.report import Report

_FAILURES = ("any", "breaking", "security")


class PlanFormat(StrEnum):
    text = "text"
    json = "json"
    markdown = "markdown"
    github = "github"


def diff(
    source: options.Source = ".",
    base: Annotated[
        str | None,
        option("base", "Compare with the merge base of this and the source.  [default: HEAD]", metavar="REF"),
    ] = None,
    live: Annotated[str | None, option("live", "Compare with a running MCP server instead.", metavar="URL")] = None,
    bearer_file: options.BearerFile = None,
    fail_on: Annotated[
        str, option("fail-on", "What gives exit 1: any, breaking, security or never. A comma list.", metavar="GRADES")
    ] = "any",
    screenshots: Annotated[
        Path | None, option("screenshots", "Write pictures of the affected widgets here, and a report.", metavar="DIR")
    ] = None,
    ref: options.Ref = None,
    path: options.Subfolder = ".",
    var: options.Vars = None,
    server: options.OnlyServer = None,
    allow_empty: options.AllowEmpty = False,
    git_timeout: options.GitTimeout = options.GIT_TIMEOUT,
    output: Annotated[
        PlanFormat, option("output", "The form of the plan.", "-o", case_sensitive=False)
    ] = PlanFormat.text,
) -> None:
    """Show what merging the source will do to clients. Exit 1 on changes, and 2 if it is invalid."""
    from reconciler.cli import once
    from reconciler.cli.diff import compare

    failures = _failures(fail_on)
    if base is not None and live is not None:
        raise UserError("--base and --live are two things to compare with; give one")
    if bearer_file and live is None:
        raise UserError("--bearer-file is the token for --live; give both, or neither")
    if screenshots and screenshots.is_file():
        raise UserError(f"--screenshots {screenshots} is a file; give a folder")
    builder = once.builder(var, allow_empty=allow_empty)
    with once.opened(source, ref, path, git_timeout) as opened:
        if live is None:
            report = compare.with_base(opened, builder, "HEAD" if base is None else base, server)
        else:
            report = compare.with_live(opened, builder, live, bearer_file, server)
        _show(report, output, opened.folder_in_repository() if output is PlanFormat.github else ".")
    if report.baseline is None:
        raise typer.Exit(2)
    if screenshots:
        from reconciler.review import gallery

        written = gallery.write(screenshots, report.baseline.snapshot, report.desired, report.verdict)
        typer.echo(f"Wrote {printable(str(written))}", err=True)
    raise typer.Exit(1 if report.changes and ("any" in failures or not failures.isdisjoint(report.grades)) else 0)


def _failures(fail_on: str) -> set[str]:
    words = {word.strip().lower() for word in fail_on.split(",")}
    if words != {"never"} and not words.issubset(_FAILURES):
        raise UserError(f"--fail-on {fail_on}: give never, or a comma list of {', '.join(_FAILURES)}")
    return words


def _show(report: "Report", output: PlanFormat, root: str) -> None:
    from reconciler.review.annotations import as_annotations
    from reconciler.review.markdown import as_markdown
    from reconciler.review.text import as_text

    match output:
        case PlanFormat.json:
            show_json(report.to_json())
        case PlanFormat.markdown:
            typer.echo(as_markdown(report).encode())
        case PlanFormat.github:
            typer.echo("\n".join(as_annotations(report, root)).encode())
        case PlanFormat.text:
            show_diagnostics(report.diagnostics)
            typer.echo("\n".join(as_text(report)))
