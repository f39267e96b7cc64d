"""`Desired` and the settings of this process to servers: vars filled, and each widget given its URI."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from reconciler.manifest import contents, declared, http
from reconciler.manifest.claims import Claims
from reconciler.manifest.compile import Desired, DesiredServer
from reconciler.manifest.link import DesiredTool, Group
from reconciler.manifest.memo import Memo
from reconciler.manifest.report import LOST_DOCUMENTS, Report
from reconciler.model import template
from reconciler.model.backend import Backend, Http, Returns
from reconciler.model.diagnostics import Problem, Site
from reconciler.model.snapshot import Prompt, Resource, Server, Tool
from reconciler.model.values import suggest
from reconciler.widgets.identity import Page, with_widget


@dataclass(frozen=True)
class Settings:
    vars: Mapping[str, str] = field(default_factory=dict)
    """From `--var`: by `NAME` or `server.NAME`."""
    environment_vars: Mapping[str, str] = field(default_factory=dict)
    allow_empty: bool = False
    server: str | None = None
    """The one server to resolve, if not all."""
    has_secret: Callable[[str, str], bool] | None = None
    """Given only for serving, which needs every var, secret and backend. Takes a server and a name."""


@dataclass(eq=False)
class _ResolvedGroup:
    tools: dict[str, Tool] = field(default_factory=dict)
    claims: Claims = field(default_factory=Claims)
    problems: list[Problem] = field(default_factory=list)


def resolve(desired: Desired, settings: Settings, memo: Memo, report: Report) -> dict[str, Server]:
    report.add(*_stray_settings(desired, settings))
    names = [name for name in desired.servers if settings.server in (None, name)]
    return {name: _resolve(desired.servers[name], desired, settings, memo, report) for name in names}


def _resolve(server: DesiredServer, desired: Desired, settings: Settings, memo: Memo, report: Report) -> Server:
    variables = _variables(server.declared, settings)
    values = tuple(variables.items())
    if settings.has_secret:
        report.add(*_unmet_needs(server, variables, settings.has_secret))

    groups = []
    for group in server.groups:
        pages = {path: desired.pages[path] for path in group.pages if path in desired.pages}
        group_key = (_group, group, values, *pages.items())
        groups.append(memo.get(group_key, _group, group, variables, pages, settings.has_secret is not None))
    resources = [
        memo.get((resource, data), contents.resource, resource, data)
        for resource in server.declared.resources
        if (data := desired.resources.get(resource.path)) is not None
    ]
    prompts = []
    for each in server.declared.prompts:
        file_text = desired.prompts.get(each.path or "")
        prompt, problems = memo.get((each, file_text), contents.prompt, each, file_text)
        prompts.append(prompt)
        report.add(*problems)

    key = (_server, server.declared, values, *groups, *resources, *prompts)
    resolved, problems = memo.get(key, _server, server.declared, variables, groups, resources, prompts)
    report.add(*problems)
    return resolved


def _variables(server: declared.Server, settings: Settings) -> dict[str, str]:
    variables = {}
    for name, default in server.spec.vars.items():
        given = (settings.vars.get(f"{server.spec.name}.{name}"), settings.vars.get(name))
        choices = (*given, settings.environment_vars.get(name), default)
        if (value := next((choice for choice in choices if choice is not None), None)) is not None:
            variables[name] = value
    return variables


def _group(group: Group, variables: Mapping[str, str], pages: Mapping[str, Page], serving: bool) -> _ResolvedGroup:
    resolved = _ResolvedGroup()
    bound: dict[int, Backend | None] = {}  # Many tools may share one Function's backend.
    for name, tool in group.tools.items():
        if id(tool.backend) not in bound:
            bound[id(tool.backend)] = _backend(tool, variables, resolved.problems)
        backend, listing = bound[id(tool.backend)], tool.listing
        if backend is None and serving and tool.is_raisin:
            message = (
                f"{name!r} runs only in RaisinDB, so it is not served; give its function an http or returns backend"
            )
            resolved.problems.append(Problem(tool.backend_site, "needs-raisindb", message, "warning"))
            continue
        if tool.binding and (page := pages.get(tool.binding.path)):
            uri = resolved.claims.add(name, tool.scopes, tool.binding, page, variables, resolved.problems)
            listing = with_widget(listing, uri)
        resolved.tools[name] = Tool(listing, tool.scopes, backend, tool.text, tool.timeout)
    return resolved


def _backend(tool: DesiredTool, variables: Mapping[str, str], problems: list[Problem]) -> Backend | None:
    if isinstance(tool.backend, Http):
        return http.bind(tool.backend, tool.backend_site.at("http"), variables, problems)
    return tool.backend and Returns(template.bind(tool.backend.value, variables))


def _server(
    server: declared.Server,
    variables: Mapping[str, str],
    groups: list[_ResolvedGroup],
    resources: list[Resource],
    prompts: list[Prompt],
) -> tuple[Server, list[Problem]]:
    tools: dict[str, Tool] = {}
    problems: list[Problem] = []
    for group in groups:
        tools.update(group.tools)
        problems += group.problems
    widgets = Claims.widgets([group.claims for group in groups], problems)
    for resource in server.resources:
        if resource.spec.uri.partition("?")[0] in widgets:
            message = "a widget already has this URI; change one"
            problems.append(Problem(resource.site.at("uri"), "uri-conflict", message))
    spec = server.spec
    resolved = Server(
        name=spec.name,
        title=spec.title,
        version=spec.version,
        instructions=spec.instructions,
        public=spec.public,
        scopes=frozenset(spec.scopes),
        vars={name: variables.get(name) for name in spec.vars},
        tools=tools,
        resources={resource.listing["uri"]: resource for resource in resources},
        widgets=widgets,
        prompts={prompt.listing["name"]: prompt for prompt in prompts},
    )
    return resolved, problems


def _unmet_needs(
    server: DesiredServer, variables: Mapping[str, str], has_secret: Callable[[str, str], bool]
) -> Iterator[Problem]:
    spec, site = server.declared.spec, server.declared.site
    for name in spec.vars.keys() - variables.keys():
        message = f"{name} has no value; pass --var {name}=… or set RECONCILER_VAR_{name}"
        yield Problem(site.at("vars", name), "missing-var", message)
    secrets = {name: at for group in reversed(server.groups) for name, at in group.secrets.items()}
    for name, at in secrets.items():
        if not has_secret(spec.name, name):
            remedy = f"put it in the file {name} in --secrets-dir, or set RECONCILER_SECRET_{name}"
            yield Problem(at, "missing-secret", f"the secret {name} is missing or empty; {remedy}")
    if server.declared.has_operations:
        message = "data.operations run only in RaisinDB, so they are not served; call RaisinDB for them"
        yield Problem(site.at("data", "operations"), "needs-raisindb", message, "warning")


def _stray_settings(desired: Desired, settings: Settings) -> Iterator[Problem]:
    root = Site(".", 0)
    if settings.server is not None and settings.server not in desired.servers:
        remedy = suggest(settings.server, desired.servers, "define it, or correct --server")
        yield Problem(root, "unknown-server", f"no Server is {settings.server!r}; {remedy}", absent_from=LOST_DOCUMENTS)
    if settings.vars:
        names = {n for name, s in desired.servers.items() for v in s.declared.spec.vars for n in (v, f"{name}.{v}")}
        for name in settings.vars.keys() - names:
            message = f"--var {name} sets nothing; {suggest(name, names, 'declare it in the vars of a Server')}"
            yield Problem(root, "unused-var", message, "warning", absent_from=LOST_DOCUMENTS)
