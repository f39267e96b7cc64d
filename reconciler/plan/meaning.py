"""What a server or an item means, as JSON in the manifests' own words. Equal meanings are no change."""

import re
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any

from reconciler.model.assets import Asset
from reconciler.model.backend import Backend, Forward, Http, Python, Returns
from reconciler.model.schema import COMBINATORS, HOLD_NAMED_SCHEMAS, HOLD_SCHEMAS
from reconciler.model.snapshot import Item, Prompt, Resource, Server, Tool, Widget
from reconciler.model.template import Ref, Template, parts_of
from reconciler.model.upstream import Upstream
from reconciler.model.values import Json, canonical, map_leaves
from reconciler.widgets.inject import RUNTIMES, injected
from reconciler.widgets.listings import FLAT_URI_KEY, with_ui

Part = Server | Upstream | Item | Asset

_SETS = frozenset({"required", "enum", "type"})
_REF_BY_POSITION = re.compile(rf"/({'|'.join(COMBINATORS)})/\d")


def listed(item: Item) -> Json:
    """What clients are shown of it."""
    schemas = {key: item.listing[key] for key in ("inputSchema", "outputSchema") if key in item.listing}
    return item.listing | {key: tidy(schema) for key, schema in schemas.items()}


def meaning(value: Part) -> Json:
    fields: Json
    if isinstance(value, Asset):
        return {"digest": value.digest}
    if isinstance(value, Server):
        fields = {"title": value.title, "version": value.version, "instructions": value.instructions}
        fields |= {"public": value.public or None, "vars": dict(value.vars) or None}
        fields["assets"] = _in_runs(value.assets.globs) or None
    elif isinstance(value, Upstream):
        fields = {
            "url": value.url,
            "headers": value.headers or None,
            "auth": _auth(value.oauth2),
            "env": value.env or None,
        }
        fields = _as_written(fields | {"command": list(value.command) or None})
        fields |= {"prefix": value.prefix or None, "expose": _in_runs(value.expose) or None}
        fields["bound"] = sorted(filter(value.verdict, value.bound)) or None
    else:
        fields = listed(value)
        meta = dict(fields.pop("_meta", {}))
        if isinstance(value, Tool) and meta.get(FLAT_URI_KEY) == value.widget_uri:
            del meta[FLAT_URI_KEY]
        fields |= {"ui": with_ui(meta, _delivery(value)).get("ui")}
        fields["meta"] = {key: each for key, each in meta.items() if key != "ui"} or None
    if isinstance(value, Tool):
        fields |= _backend(value.backend) | {"text": _as_written(value.text), "timeout": value.timeout}
        fields["rateLimit"] = value.rate_limit and str(value.rate_limit)
    elif isinstance(value, Resource):
        fields["digest"] = value.digest
    elif isinstance(value, Prompt):
        fields |= _backend(value.text) if isinstance(value.text, Forward) else {"text": _as_written(value.text)}
    return _present(fields | {"scopes": sorted(value.scopes) or None})


def _delivery(item: Item) -> Json:
    """The fields of `ui` that no listing shows."""
    if isinstance(item, Widget):
        base, helper, *_ = injected(item.content)
        return _present({"baseHref": base, "runtime": RUNTIMES.get(helper or "")})
    return {"embed": True} if isinstance(item, Tool) and item.embeds else {}


def tidy(schema: Any, without: Collection[str] = ()) -> Any:
    """A schema in one spelling, with the lists whose order means nothing sorted, and without these keywords."""
    unordered = _SETS if _REF_BY_POSITION.search(canonical(schema)) else _SETS.union(COMBINATORS)

    def visit(node: Any) -> Any:
        if isinstance(node, list):
            return [visit(member) for member in node]
        if not isinstance(node, dict):
            return node
        result = {}
        for keyword, value in node.items():
            if keyword in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                value = {name: visit(member) for name, member in value.items()}
            elif keyword in HOLD_SCHEMAS:
                value = visit(value)
            elif keyword == "dependentRequired" and isinstance(value, dict):
                value = {name: visit({"required": names}).get("required") for name, names in value.items()}
            elif isinstance(value, float) and value.is_integer():
                value = int(value)
            if keyword in unordered and isinstance(value, list):
                value = value[0] if keyword == "type" and len(value) == 1 else sorted(value, key=canonical)
            if keyword not in without and (keyword, value) != ("required", []):
                result[keyword] = value
        return result

    return visit(schema)


def _backend(backend: Backend | None) -> Json:
    match backend:
        case Returns(value):
            return {"returns": _as_written(value)}
        case Python(file, function, env, code):
            python = {
                "handler": f"{file}:{function}",
                "env": _as_written(env) or None,
                "code": code and code.digest[:16],
            }
            return {"python": _present(python)}
        case Forward(upstream, tool, omitted):
            return {"upstream": {"id": upstream, "tool": tool, "pinned": not omitted}}
        case Http():
            http = {name: getattr(backend, name) for name in ("url", "method", "query", "headers", "body", "form")}
            http |= {"arrays": None if backend.arrays == "repeat" else backend.arrays, "auth": _auth(backend.oauth2)}
            return {"http": _present(_as_written(http) | {"select": backend.select})}
        case None:
            return {}


def _in_runs(globs: Sequence[str]) -> list[str]:
    """Order counts only between a glob that exposes and one that hides."""
    return [glob for _, run in groupby(globs, lambda glob: glob.startswith("!")) for glob in sorted(set(run))]


def _auth(grant: Json | None) -> Json | None:
    if grant is None:
        return None
    oauth2 = {"tokenUrl": grant["token_url"], "clientId": grant["client_id"], "clientSecret": grant["client_secret"]}
    return {"oauth2": oauth2 | {"scopes": sorted(grant["scopes"], key=str)}}


def _as_written(value: Any) -> Any:
    """With templates as text. A var that is still there was left unset, and is no literal."""

    def written(leaf: Any) -> Any:
        if not isinstance(leaf, str | Template):
            return leaf
        return "".join(str(p) if isinstance(p, Ref) else re.sub(r"\$\{(?!var\.)", "$${", p) for p in parts_of(leaf))

    return map_leaves(value, written)


def _present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
