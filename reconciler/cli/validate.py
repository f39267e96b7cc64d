from typing import Annotated

import typer

from reconciler.cli import options
from reconciler.cli.options import Format, option
from reconciler.cli.output import show_diagnostics, show_verdict
from reconciler.model.values import count


def validate(
    source: options.Source = ".",
    ref: options.Ref = None,
    path: options.Subfolder = ".",
    var: options.Vars = None,
    strict: Annotated[bool, option("strict", "Fail on warnings too.")] = False,
    browser: Annotated[bool, option("browser", "Also show each widget in Chromium, with its examples.")] = False,
    allow_empty: options.AllowEmpty = False,
    git_timeout: options.GitTimeout = options.GIT_TIMEOUT,
    output: options.Output = Format.text,
) -> None:
    """Report every problem in the manifests. Exit 1 on errors."""
    from reconciler.cli import once
    from reconciler.review.unknowns import unknowns

    build = once.build(source, ref, path, var, git_timeout, allow_empty=allow_empty)
    diagnostics = build.diagnostics
    notes = unknowns(build.snapshot) if build.snapshot else []
    if browser and build.snapshot:
        from reconciler.review.flaws import check

        seen, unchecked = check(build.snapshot, build.places)
        proved = {(each.file, each.code) for each in seen}
        diagnostics = tuple(sorted([*seen, *(each for each in diagnostics if (each.file, each.code) not in proved)]))
        notes += unchecked
    warnings = sum(diagnostic.severity == "warning" for diagnostic in diagnostics)
    ok = len(diagnostics) == (0 if strict else warnings)
    if output is Format.json:
        show_verdict(diagnostics, ok=ok, notes=notes)
    else:
        show_diagnostics(diagnostics)
        for note in notes:
            typer.echo(note)
        if ok and build.snapshot:
            servers = build.snapshot.servers.values()
            figures = [count(len(servers), "server"), count(sum(len(server.tools) for server in servers), "tool")]
            typer.echo("Valid: " + ", ".join([*figures, count(warnings, "warning")] if warnings else figures))
        else:
            typer.echo(f"Invalid: {count(len(diagnostics) - warnings, 'error')}, {count(warnings, 'warning')}")
    raise typer.Exit(0 if ok else 1)
