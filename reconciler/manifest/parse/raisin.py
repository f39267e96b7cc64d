"""RaisinDB's nodes, rewritten as our own documents."""

from pydantic.alias_generators import to_snake

from reconciler.manifest import models
from reconciler.manifest.fields import Model, spellings
from reconciler.model.values import Json, nearest, reach

SERVER_KEYS = {"name": "slug", "title": "name"}
"""Where a node keeps what we call a Server's name and title."""

NEVER_ON_A_NODE = frozenset(
    {
        "enabled",
        "mcp",
        "public",
        "scopes",
        "tools",
        "ui",
        "ui_resources",
        "http",
        "returns",
        "python",
        "upstream",
        "upstreams",
    }
)

_OF_A_BLOCK = ("ui", "servers")
_THEIRS = frozenset({"data", "icon", "metadata", "resource_limits", "version"})
"""RaisinDB's own properties that would otherwise pass for typos of ours."""


def server(properties: Json) -> Json:
    document = _ours(models.Server, properties) | {
        "kind": "Server",
        "name": properties.get("slug"),
        "title": properties.get("title") or properties.get("name"),
    }
    workspaces = reach(properties, ("data", "workspaces"))
    if workspaces and isinstance(workspaces, str | list) and document.get("workspace") is None:
        document["workspace"] = workspaces if isinstance(workspaces, str) else workspaces[0]
    if document.get("public") is True:
        document.pop("scopes", None)
    return document


def function(properties: Json, file: str) -> Json:
    node_name = file.removesuffix("/.node.yaml").rpartition("/")[2].removesuffix(".yaml").removesuffix(".yml")
    return _ours(models.Function, properties) | {
        "kind": "Function",
        "name": properties.get("name") or node_name,
    }


def operations(properties: Json) -> tuple[str, ...]:
    """The names of RaisinDB's own tools that the server has."""
    named = reach(properties, ("data", "operations"))
    return tuple(name for name in (named if isinstance(named, list) else [named]) if isinstance(name, str) and name)


def _ours(model: type[Model], properties: Json) -> Json:
    """Pass over what only RaisinDB uses. A near miss of one of our fields is kept, to be reported as the typo it is."""
    known = spellings(model)
    return {
        key: value
        for key, value in properties.items()
        if key in known
        or key in _OF_A_BLOCK
        or (to_snake(key) not in _THEIRS and nearest(key, known, 0.8 if len(key) > 3 else 0.65))
    }
