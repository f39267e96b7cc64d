"""Finding the templates in a field, and holding each to what that field may use."""

import re
from typing import Any, NamedTuple

from reconciler.model import template
from reconciler.model.diagnostics import Problem, Site
from reconciler.model.template import Ref
from reconciler.model.values import Json

VARS = ("var",)
CREDENTIALS = ("var", "secret")
REQUEST = ("var", "secret", "args", "caller")
UPSTREAM_HEADERS = ("var", "secret", "caller")
RETURNS = ("var", "args", "caller")
TOOL_TEXT = ("args", "result")
PROMPT_TEXT = ("args",)

NAME = re.compile(r"[A-Za-z0-9_]+")
_CALLER = ("sub", "scopes", "claims")


class Use(NamedTuple):
    ref: Ref
    site: Site


class Templates:
    """Parses fields, and notes the names that they use: only the Server and the schema can say if those exist."""

    def __init__(self, problems: list[Problem]) -> None:
        self.uses: list[Use] = []
        self._problems = problems
        self._done: dict[tuple[int, tuple[str, ...]], tuple[Any, Any]] = {}
        """What aliases share is parsed once. Each original is kept, so that its id is not used again."""

    def parse(self, value: Any, site: Site, allowed: tuple[str, ...], *, is_url: bool = False) -> Any:
        """The value with a `Template` for each templated string. What has none stays the same object."""
        if isinstance(value, str):
            return self._string(value, site, allowed, is_url) if "${" in value else value
        if not isinstance(value, dict | list):
            return value
        if done := self._done.get((id(value), allowed)):
            return done[1]
        parsed = value
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(key, str) and "${" in key and re.search(rf"\$\{{(?:{'|'.join(allowed)})\.", key):
                self._problem(site.at(key), "keys are never filled; put the template in a value")
            if (new := self.parse(member, site.at(key), allowed)) is not member:
                parsed = value.copy() if parsed is value else parsed
                parsed[key] = new
        self._done[id(value), allowed] = value, parsed
        return parsed

    def _string(self, text: str, site: Site, allowed: tuple[str, ...], is_url: bool) -> template.Text:
        try:
            parsed = template.parse(text)
        except ValueError as error:
            self._problem(site, str(error))
            return text
        for ref in template.refs(parsed):
            if complaint := _complaint(ref, allowed, is_url):
                self._problem(site, f"{ref} {complaint}")
            else:
                self.uses.append(Use(ref, site))
        return parsed

    def _problem(self, site: Site, message: str) -> None:
        self._problems.append(Problem(site, "bad-template", message))


def environment(written: Json, site: Site, templates: Templates, problems: list[Problem]) -> Json:
    for name, value in written.items():
        if not name or "=" in name or "\0" in name + value:
            problems.append(
                Problem(site.at(name), "bad-value", f"{name!r} cannot be set in an environment; correct it")
            )
    parsed: Json = templates.parse(written, site, CREDENTIALS)
    return parsed


def _complaint(ref: Ref, allowed: tuple[str, ...], is_url: bool) -> str | None:
    if ref.source not in allowed:
        return f"cannot be used here; this field takes {', '.join(allowed)}, and $${{ is a literal ${{"
    if ref.source in CREDENTIALS and not (len(ref.path) == 1 and NAME.fullmatch(ref.name)):
        return f"needs one name of letters, digits and _; write ${{{ref.source}.NAME}}"
    if ref.source == "caller" and ref.name not in _CALLER:
        return "does not exist; caller has sub, scopes and claims"
    if ref.keeps_slashes and not is_url:
        return "is outside a URL; remove :path"
    return None
