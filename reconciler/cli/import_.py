import shlex
from pathlib import Path
from typing import Annotated

import typer

from reconciler.cli import options
from reconciler.cli.options import Format, option
from reconciler.cli.output import show_diagnostics, show_json
from reconciler.model.diagnostics import Diagnostic
from reconciler.model.errors import UserError


def import_(
    target: Annotated[
        list[str], typer.Argument(metavar="URL | -- COMMAND...", help="The running server, or its command.")
    ],
    name: Annotated[str, option("name", "The name of the Server to write.", metavar="NAME")],
    into: Annotated[Path, option("into", "The root to write into.", metavar="DIR")] = Path(),
    bearer_file: options.BearerFile = None,
    output: options.Output = Format.text,
) -> None:
    """Write a Server, pins and widgets from a running MCP server. Run it again to see what has changed there."""
    from reconciler.backends.observe import observe
    from reconciler.cli import logs, once
    from reconciler.cli.importing import Target
    from reconciler.manifest.generate import generate, unpinned
    from reconciler.manifest.parse import SERVER_NAME

    if not SERVER_NAME.fullmatch(name):
        raise UserError(f"--name {name!r} cannot stand in a URL; use lower-case letters, digits, - and _")
    address = _address(target, has_token=bearer_file is not None)
    logs.configure()
    root = Target(into, name)
    seen = observe(address, options.token_in(bearer_file), ())
    generated = generate(name, seen, address, bearer_file is not None, root.functions)
    written, removed = root.write(generated)

    build = once.build(str(into), None, ".", None, options.GIT_TIMEOUT, allow_empty=False)
    notes = generated.warnings
    if build.snapshot and (upstream := build.snapshot.servers[name].upstreams.get(name)):
        notes += (
            f"{each!r} is not served; add it to expose" for each in unpinned(seen) if upstream.verdict(each) is None
        )
    diagnostics = [*(Diagnostic(".", 1, 1, "not-imported", note, "warning") for note in notes), *build.diagnostics]
    if output is Format.json:
        paths = {"written": list(map(str, written)), "removed": list(map(str, removed))}
        show_json({**paths, "diagnostics": [each.to_json() for each in diagnostics]})
    else:
        show_diagnostics(diagnostics)
        lines = [*(f"Wrote {path}" for path in written), *(f"Removed {path}" for path in removed)]
        typer.echo("\n".join(lines) or "Nothing has changed.")
        if build.snapshot and not root.has_server:
            typer.echo(
                f"Next: reconciler serve {shlex.quote(str(into))}{'' if isinstance(address, str) else ' --allow-exec'}"
            )
    if build.snapshot is None:
        raise UserError(f"the files are written, but {into} is invalid")


def _address(words: list[str], *, has_token: bool) -> str | list[str]:
    if "://" not in words[0]:
        if has_token:
            raise UserError("--bearer-file is for a URL, and not for a command")
        return words
    if len(words) > 1 or "@" in words[0].split("/")[2]:
        raise UserError("give one URL, with no credentials in it; a token goes in --bearer-file")
    return words[0]
