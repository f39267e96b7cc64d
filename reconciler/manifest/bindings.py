"""A tool's `ui`, merged with the shared entry that it names, as a binding to one file under one policy."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from reconciler.manifest import models, paths
from reconciler.manifest.declared import SharedWidget
from reconciler.manifest.templates import VARS, Templates
from reconciler.model import template
from reconciler.model.diagnostics import FileProblem, Problem, Site
from reconciler.model.values import Json, canonical, suggest
from reconciler.widgets.identity import default_uri
from reconciler.widgets.listings import with_ui

ORIGIN = re.compile(r"(https?|wss?)://((\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\])(:[0-9]{1,5})?")
_POLICY = ("csp", "permissions", "prefersBorder", "domain")
_NOT_OF_THE_WIDGET = frozenset({"id", "resource", "visibility"})


@dataclass(frozen=True)
class Binding:
    """Equal for tools that bind a file in the same way, wherever they say so."""

    path: str
    uri: str
    versioned: bool
    name: str | None
    description: str | None
    policy_key: str
    policy: Json = field(compare=False)
    """The resource's `_meta.ui`, with its vars unfilled."""
    meta: Json = field(compare=False)
    site: Site = field(compare=False)
    """Of its `entry`."""
    csp_site: Site = field(compare=False)


@dataclass(frozen=True, eq=False)
class Host:
    """All that linking a tool needs to know of its Server."""

    name: str
    site: Site
    workspace: str | None
    vars: frozenset[str]
    shared: Mapping[str, SharedWidget]
    upstreams: Mapping[str, frozenset[str]]
    """The scopes of each."""


class _Given(NamedTuple):
    value: Any
    site: Site
    raisin: bool


def link(
    ui: models.Ui, site: Site, raisin: bool, host: Host, templates: Templates, problems: list[Problem]
) -> Binding | None:
    given: dict[str, _Given] = {}
    if ui.resource is not None:
        if (shared := host.shared.get(ui.resource)) is None:
            remedy = suggest(ui.resource, host.shared, "add it to the Server's ui_resources")
            message = f"{host.name} has no shared widget {ui.resource!r}; {remedy}"
            problems.append(
                Problem(site.at("resource"), "unknown-widget", message, absent_from=host.site.at("ui_resources"))
            )
            return None
        given = _given(*shared)
    given |= _given(ui, site, raisin)
    if "entry" not in given:
        if given or not ui.visibility:
            message = "a widget needs an HTML file; add entry, or resource"
            within = site if ui.resource is None else host.shared[ui.resource].site
            problems.append(Problem(site, "missing-field", message, absent_from=within))
        return None

    values = {name: each.value for name, each in given.items()}
    entry = given["entry"]
    written = entry.value.partition("#")[0]
    workspace = values.get("workspace", host.workspace) if written.startswith(("/", "\\")) else None
    top = f"content/{workspace}" if workspace else ""
    try:
        path = paths.from_root(written, entry.site.file, top)
    except FileProblem as problem:
        problems.append(Problem(entry.site, problem.code, problem.message))
        return None
    if "workspace" in given and not workspace and given["workspace"].site.path[:-1] == entry.site.path[:-1]:
        message = "workspace has no effect on a relative entry; start the entry with /, or remove workspace"
        problems.append(Problem(given["workspace"].site, "no-effect", message, "warning"))
    if "mode" in given:
        problems.append(_mode_problem(given["mode"]))
    if "meta" in given:
        problems += reserved(values["meta"], given["meta"].site, _POLICY)

    policy, meta = _policy(given, templates), values.get("meta", {})
    return Binding(
        path=path,
        uri=values.get("uri") or default_uri(workspace or host.name, path.removeprefix(top).lstrip("/")),
        versioned=values.get("versioned", not entry.raisin),
        name=values.get("name"),
        description=values.get("description"),
        policy_key=canonical([policy, meta]),
        policy=policy,
        meta=meta,
        site=entry.site,
        csp_site=given.get("csp", entry).site,
    )


def resolve_meta(binding: Binding, variables: Mapping[str, str], problems: list[Problem]) -> Json:
    """The widget's `_meta`. Its origins are sorted, since their order means nothing and must not change a URI."""
    policy = template.bind(binding.policy, variables)
    csp = {}
    for key, written in binding.policy.get("csp", {}).items():
        origins = set()
        for index, (text, origin) in enumerate(zip(written, policy["csp"][key], strict=True)):
            if isinstance(origin, str) and template.vars_are_set(text, variables):
                origin = origin.lower().removesuffix("/")
                if not ORIGIN.fullmatch(origin):
                    remedy = "write a scheme and a host with no path, such as https://api.example.com"
                    message = f"{str(text)!r} is not an origin; {remedy}"
                    problems.append(Problem(binding.csp_site.at(key, index), "bad-origin", message))
            origins.add(str(origin))
        csp[key] = sorted(origins)
    return with_ui(binding.meta, policy | {"csp": csp} if csp else policy)


def reserved(meta: Json, site: Site, keys: tuple[str, ...]) -> list[Problem]:
    """`meta` may add to `_meta.ui`, but not set what `ui` has a checked field for."""
    ui = meta.get("ui", {})
    if not isinstance(ui, dict):
        return [Problem(site.at("ui"), "bad-value", "'ui': expected a mapping of key: value")]
    message = "the ui binding sets this; say it there, and remove it from meta"
    return [Problem(site.at("ui", key), "conflicting-fields", message) for key in keys if key in ui]


def _given(spec: models.Widget, site: Site, raisin: bool) -> dict[str, _Given]:
    names = spec.model_fields_set - _NOT_OF_THE_WIDGET
    return {name: _Given(getattr(spec, name), site.at(name), raisin) for name in names}


def _policy(given: Mapping[str, _Given], templates: Templates) -> Json:
    policy: Json = {}
    if (csp := given.get("csp")) and (origins := csp.value.model_dump(by_alias=True, exclude_defaults=True)):
        policy["csp"] = templates.parse(origins, csp.site, VARS)
    if (asked := given.get("permissions")) and (names := asked.value.model_dump(by_alias=True, exclude_defaults=True)):
        policy["permissions"] = {name: {} for name in names}
    if border := given.get("prefers_border"):
        policy["prefersBorder"] = border.value
    if domain := given.get("domain"):
        policy["domain"] = templates.parse(domain.value, domain.site, VARS)
    return policy


def _mode_problem(mode: _Given) -> Problem:
    if mode.value == "html":
        return Problem(
            mode.site, "deprecated-field", "mode is deprecated, and html is the default; remove it", "warning"
        )
    message = "this release does not support mode: uri-list; build the widget as one file, and remove mode"
    return Problem(mode.site, "unsupported-field", message)
