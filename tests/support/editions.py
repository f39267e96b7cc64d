"""A root of several files that all carry one number, so that a client can tell a whole revision from a mixed one."""

import re

from tests.support.clients import post
from tests.support.repo import server, tool


def edition(number, *, broken=False, padding=""):
    extra = {"kind": "Function", "name": f"extra_{number}", "mcp": True, "returns": number}
    return {
        "s.yaml": server(tool("main", title=str(number), ui={"entry": "w.html"})),
        "extra.yaml": extra | ({"oops": 1} if broken else {}),
        "w.html": f"<!doctype html><p>edition {number}</p><script>'ui/initialize'</script>{padding}",
    }


def edition_in(listing):
    """With its widget's URI."""
    extra, main = listing["tools"]
    assert extra["name"] == f"extra_{main['title']}"
    return int(main["title"]), main["_meta"]["ui"]["resourceUri"]


def edition_of(widget):
    return int(re.search(r"edition (\d+)", widget["contents"][0]["text"])[1])


def listed(url):
    return edition_in(post(url).json()["result"])


def live(serving):
    return listed(serving.url())[0]


def shown(url, uri):
    return edition_of(post(url, "resources/read", uri=uri).json()["result"])
