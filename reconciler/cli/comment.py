import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from reconciler.cli import options
from reconciler.cli.options import Format, option
from reconciler.cli.output import show_json
from reconciler.model.options import text_of
from reconciler.model.values import printable
from reconciler.review.forge import Forge, pull_request

_SAID = {
    "created": "Created the comment.",
    "updated": "Updated the comment.",
    "unchanged": "The comment is up to date.",
    "summary": "Wrote to the job summary instead.",
}


def comment(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Markdown, as from diff -o markdown. - is stdin.")],
    key: Annotated[str, option("key", "Each key has one comment of its own.", metavar="KEY")] = "plan",
    repo: Annotated[str | None, option("repo", "Default: this CI job's.", metavar="OWNER/NAME")] = None,
    pr: Annotated[int | None, option("pr", "Default: this CI job's.", metavar="NUMBER", min=1)] = None,
    forge: Annotated[Forge | None, option("forge", "Default: this CI job's.", case_sensitive=False)] = None,
    api_url: Annotated[str | None, option("api-url", "The forge's API. Default: this CI job's.", metavar="URL")] = None,
    output: options.Output = Format.text,
) -> None:
    """Create or update one comment on a pull request."""
    from reconciler.review.comment import Forbidden, Outcome, publish

    text = text_of(sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes(), file)
    pull = pull_request(os.environ, forge, api_url, repo, pr)
    try:
        outcome = publish(pull, key, text)
    except Forbidden as refusal:
        if not (summary := os.environ.get("GITHUB_STEP_SUMMARY")):
            raise
        typer.echo(f"reconciler: {printable(str(refusal))}", err=True)
        with open(summary, "a", encoding="utf-8") as stream:
            stream.write(f"{text}\n")
        outcome = Outcome("summary")
    if output is Format.json:
        show_json(outcome._asdict())
    else:
        typer.echo(_SAID[outcome.action])
