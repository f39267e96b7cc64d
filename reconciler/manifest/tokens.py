"""The file of static tokens: a YAML list of `{sub, sha256, scopes}`. No error quotes it, in case it holds a token."""

import json
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from reconciler.manifest import loader
from reconciler.manifest.fields import Many, Model, Text
from reconciler.manifest.models import Name, Scope, matching
from reconciler.manifest.report import position
from reconciler.manifest.shape import conform
from reconciler.model.diagnostics import Problem, Site
from reconciler.model.errors import UserError


class Entry(Model):
    sub: Name
    sha256: Annotated[Text, matching(r"[0-9a-fA-F]{64}", "the 64 hex digits of a token's SHA-256, and not the token")]
    scopes: Many[Scope] = Field([])


def parse(name: str, data: bytes) -> dict[str, Entry]:
    """By digest. Raises UserError, with the line."""
    try:
        documents = loader.load(data, with_positions=True)
    except loader.YamlError as error:
        raise UserError(
            f"{name}:{error.position[0]}: this is not YAML ({error.code}); look for a tab or an odd space"
        ) from None
    entries: dict[str, Entry] = {}
    for document in documents:
        if document.flaws:
            raise UserError(
                f"{name}:{document.flaws[0].position[0]}: this is not plain YAML ({document.flaws[0].code})"
            )
        if not isinstance(items := document.value or [], list):
            raise UserError(f"{name}:{document.start[0]}: expected a list, with a - before each entry")
        for index, item in enumerate(items):
            problems: list[Problem] = []
            entry = conform(Entry, item, site := Site(name, 0, (index,)), problems)
            if entry and entry.sha256.lower() in entries:
                problems.append(
                    Problem(site.at("sha256"), "duplicate-key", "this token has an earlier entry; keep one")
                )
            if entry is None or problems:
                raise UserError(f"{name}:{position(document, problems[0].site)[0]}: {_unquoted(problems[0])}")
            entries[entry.sha256.lower()] = entry
    return entries


def written(sub: str, sha256: str, scopes: Sequence[str]) -> str:
    """One entry, to append. Raises UserError."""
    problems: list[Problem] = []
    conform(Entry, {"sub": sub, "sha256": sha256, "scopes": list(scopes)}, Site("", 0), problems)
    if problems:
        raise UserError(problems[0].message)
    sub, listed = (json.dumps(value, ensure_ascii=False) for value in (sub, list(scopes)))
    return f'- sub: {sub}\n  sha256: "{sha256}"\n  scopes: {listed}'


def _unquoted(problem: Problem) -> str:
    return "an entry has sub, sha256 and scopes alone" if problem.code == "unknown-field" else problem.message
