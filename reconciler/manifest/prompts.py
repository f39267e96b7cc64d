"""A prompt's text, whether it stands in the manifest or in a file."""

from reconciler.manifest import models
from reconciler.manifest.templates import PROMPT_TEXT, Templates
from reconciler.model.diagnostics import Problem, Site
from reconciler.model.template import Text
from reconciler.model.values import suggest


def prompt_text(text: str, spec: models.Prompt, site: Site, problems: list[Problem]) -> Text:
    templates = Templates(problems)
    parsed: Text = templates.parse(text, site, PROMPT_TEXT)
    declared = [argument.name for argument in spec.arguments]
    for ref, _ in templates.uses:
        if ref.name and ref.name not in declared:
            message = f"{ref} is not an argument; {suggest(ref.name, declared, 'add it to arguments')}"
            arguments = site._replace(path=(*site.path[:-1], "arguments"))
            problems.append(Problem(site, "unknown-argument", message, absent_from=arguments))
    return parsed
