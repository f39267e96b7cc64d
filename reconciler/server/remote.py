"""Which upstream, if any, a URI belongs to."""

import re
from functools import lru_cache
from urllib.parse import unquote

from mcp.shared.uri_template import UriTemplate

from reconciler.model.snapshot import RemoteResource, Server, unversioned

_template = lru_cache(maxsize=1024)(UriTemplate.parse)


def remote_resource(server: Server, uri: str) -> RemoteResource | None:
    """What is listed, then what a template gives, then whatever else `expose` lets through."""
    if not server.upstreams or unversioned(uri) in server.widgets:
        return None
    if known := server.resources.get(uri) or server.unlisted.get(uri) or server.templates.get(uri):
        return known if isinstance(known, RemoteResource) else None
    # An upstream may read these spellings as one, so none may lead past a glob.
    spellings = {uri, unquote(uri), unquote(uri).lower(), re.split("[?#]", uri)[0]}
    if any({".", ".."} & set(re.split(r"[/\\]", each)) for each in spellings):
        return None
    open_to = [each for each in server.upstreams.values() if False not in map(each.verdict, spellings)]
    for text, template in server.templates.items():
        if server.upstreams[template.upstream] in open_to and _template(text).match(uri) is not None:
            return template
    upstream = next((each for each in open_to if each.verdict(uri)), None)
    return RemoteResource.of({"uri": uri, "name": uri}, upstream.id, {upstream.scopes}) if upstream else None
