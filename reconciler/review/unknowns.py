"""What a dry run cannot know, since it starts no upstream."""

from reconciler.model.backend import Forward
from reconciler.model.snapshot import Server, Snapshot
from reconciler.model.values import count
from reconciler.plan.findings import quoted, some


def unknowns(snapshot: Snapshot) -> list[str]:
    return [sentence for server in snapshot.servers.values() for sentence in of_server(server)]


def of_server(server: Server) -> list[str]:
    """A sentence for each upstream. Users' text is in it only through `quoted`."""
    sentences = []
    forwards = [tool.backend for tool in server.tools.values() if isinstance(tool.backend, Forward)]
    for upstream in server.upstreams.values():
        bound = [each for each in forwards if each.upstream == upstream.id]
        unknown = ["what `expose` matches"] if upstream.expose else []
        if bound:
            unknown.append(f"whether it has the {count(len(bound), 'tool')} that git binds")
        if open_ended := sum(bool(each.omitted) for each in bound):
            unknown.append(f"what it fills in for {open_ended:,} of them")
        if unknown:
            sentences.append(f"Only the upstream {quoted(f'{server.name}/{upstream.id}')} can tell {some(unknown)}.")
    return sentences
