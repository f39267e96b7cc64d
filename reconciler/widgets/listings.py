"""How a tool's listing says which widget it has."""

from reconciler.model.values import Json, reach

FLAT_URI_KEY = "ui/resourceUri"
BINDING_KEYS = ("resourceUri", "visibility")

_ANNOTATIONS = ("title", "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
_OF_AN_ICON = ("src", "mimeType", "sizes", "theme")


def with_ui(meta: Json, ui: Json) -> Json:
    theirs = meta.get("ui")
    return {**meta, "ui": {**theirs, **ui} if isinstance(theirs, dict) else ui} if ui else meta


def with_widget(tool: Json, uri: str) -> Json:
    """A tool's listing, bound to this URI under the current key and the older flat one."""
    return tool | {"_meta": with_ui(tool.get("_meta", {}), {"resourceUri": uri}) | {FLAT_URI_KEY: uri}}


def named_widget(tool: Json) -> str | None:
    """The URI in any server's listing of a tool, under either key."""
    uris = (reach(tool, ("_meta", "ui", "resourceUri")), reach(tool, ("_meta", FLAT_URI_KEY)))
    return next((uri for uri in uris if isinstance(uri, str)), None)


def as_pinned(tool: Json) -> Json:
    """As much of any server's listing of a tool as a Function can say. Its name and binding are for others to say."""
    meta = {key: value for key, value in tool.get("_meta", {}).items() if key != FLAT_URI_KEY}
    ui = meta.pop("ui", None)
    ui = {key: value for key, value in ui.items() if key not in BINDING_KEYS} if isinstance(ui, dict) else {}
    fields = {key: tool.get(key) for key in ("title", "description", "inputSchema", "outputSchema")}
    fields["annotations"] = _only(_ANNOTATIONS, tool.get("annotations") or {})
    fields["icons"] = [_only(_OF_AN_ICON, icon) for icon in tool.get("icons") or ()]
    return {key: value for key, value in (fields | {"_meta": with_ui(meta, ui)}).items() if value}


def _only(keys: tuple[str, ...], fields: Json) -> Json:
    return {key: fields[key] for key in keys if fields.get(key) is not None}
