"""Findings on where data may go: backends' hosts, secrets, and what a widget's policy allows."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from reconciler.model.backend import Http
from reconciler.model.snapshot import Tool, Widget
from reconciler.model.template import Text, refs
from reconciler.plan.findings import Finding, quoted

# A host that is an unset var stands as written.
_ORIGIN = re.compile(r"(?P<scheme>[^/]*://)?(?:[^/?#]*@)?(?P<host>[^/?#]*)")
_DEFAULT_PORTS = {"http://": ":80", "https://": ":443"}


class _Flow(NamedTuple):
    origin: str
    path: tuple[str, ...] = ()
    secret: str = ""
    """Empty for the request itself."""


class Flows:
    """Where some tools send requests and secrets, and with which scopes a caller can set that off."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self._ways_in: dict[_Flow, set[frozenset[str]]] = defaultdict(set)
        self._secrets: set[str] = set()
        for tool in tools:
            for flow in _flows(tool):
                self._ways_in[flow if flow.secret else _Flow(flow.origin)].add(tool.scopes)
                self._secrets.add(flow.secret)

    def news(self, tool: Tool, scopes: frozenset[str]) -> Iterator[Finding]:
        """What this tool does that a caller with these scopes could not have had one of those do."""
        for flow in dict.fromkeys(_flows(tool)):
            if not flow.secret:
                if _Flow(flow.origin) not in self._ways_in:
                    yield Finding("backend-host-added", flow.path, f"Calls now reach {quoted(flow.origin)}.")
            elif not any(needed <= scopes for needed in self._ways_in.get(flow, ())):
                moved = flow.secret in self._secrets and flow not in self._ways_in
                place = f"in {quoted('.'.join(flow.path[1:]))}, to {quoted(flow.origin)}"
                message = f"The secret {quoted(flow.secret)} is {'now' if moved else 'newly'} sent {place}."
                yield Finding("secret-sent-elsewhere" if moved else "secret-used", flow.path, message)


def _flows(tool: Tool) -> Iterator[_Flow]:
    if not isinstance(http := tool.backend, Http):
        return
    origin = _origin(http.url)
    yield _Flow(origin, ("http", "url"))
    headers = {name.title(): value for name, value in (http.headers or {}).items()}
    parts = {"url": http.url, "query": http.query, "headers": headers, "body": http.body, "form": http.form}
    places = [(origin, path, value) for path, value in _leaves(parts, ())]
    if http.oauth2:
        issuer = _origin(http.oauth2["token_url"])
        yield _Flow(issuer, ("http", "auth", "oauth2", "tokenUrl"))
        # The backend gets no secret, but it gets the token that one buys.
        places += ((issuer, ("auth", "oauth2"), http.oauth2), (origin, ("auth",), http.oauth2))
    for to, path, value in places:
        yield from (_Flow(to, ("http", *path), ref.name) for ref in refs(value) if ref.source == "secret")


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _leaves(member, (*path, key))
    else:
        yield path, value


def _origin(url: Text) -> str:
    scheme, host = match.groups("") if (match := _ORIGIN.match(str(url))) else ("", "")
    host = host if "${" in host else host.lower()
    return scheme.lower() + host.removesuffix(_DEFAULT_PORTS.get(scheme.lower(), ""))


def of_policy(earlier: Sequence[Widget], new: Widget) -> Iterator[Finding]:
    """What this widget may do that one of the earlier ones could not."""
    known = [set(_grants(widget)) for widget in earlier]
    for path, grant in _grants(new):
        if known and all(any((path, wider) in grants for wider in _covering(grant)) for grants in known):
            continue
        if path == ("permissions",):
            yield Finding("permission-added", ("ui", *path, grant), f"The widget now asks for {quoted(grant)}.")
        else:
            message = f"The widget may now use {quoted(grant)}, by {quoted(path[-1])}."
            yield Finding("csp-origin-added", ("ui", *path), message)


def _covering(grant: str) -> list[str]:
    """It, and for an origin each wildcard that allows it."""
    scheme, _, host = grant.partition("://")
    return [grant, *(f"{scheme}://*{host[dot:]}" for dot, char in enumerate(host) if char == ".")]


def _grants(widget: Widget) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(permissions := widget.ui("permissions"), dict):
        yield from ((("permissions",), name) for name in permissions)
    # Some hosts take their policy from a key of their own, such as openai/widgetCSP.
    theirs = [(("meta", key), value) for key, value in widget.listing.get("_meta", {}).items() if "csp" in key.lower()]
    for path, csp in ((("csp",), widget.ui("csp")), *theirs):
        for directive, origins in csp.items() if isinstance(csp, dict) else ():
            if isinstance(origins, list):
                yield from (((*path, directive), str(origin)) for origin in origins)
