"""Series of edits to a small root, for property tests. Few names, so that files meet and collide."""

from hypothesis import strategies as st

from reconciler.source.folder import FolderTree
from tests.support.repo import PAGE, server, write


def some(**fields):
    return st.fixed_dictionaries({}, optional={name: st.sampled_from(values) for name, values in fields.items()})


def merged(*parts):
    return st.tuples(*parts).map(lambda dicts: {key: value for each in dicts for key, value in each.items()})


UIS = [
    {"entry": "a.html"},
    {"entry": "a.html", "prefersBorder": True},
    {"entry": "b.html", "versioned": False, "name": "B"},
    {"resource": "shared"},
    {"visibility": "app"},
]
SCHEMAS = [{"type": "object", "properties": {"n": {"default": value}}} for value in (1, True)]
SEEN = some(description=["x", "y"], scopes=[[], ["admin"]], inputSchema=SCHEMAS, timeout=[1, 2])
BACKEND = st.sampled_from([{"returns": 1}, {"returns": "${var.V}"}, {"http": {"url": "${var.V}/a"}}])
ENTRY = merged(SEEN, some(ui=UIS), BACKEND | st.sampled_from([{"function": "f"}, {"function": "g"}]))


def a_server(name):
    return merged(
        st.dictionaries(st.sampled_from("abc"), ENTRY).map(
            lambda tools: server(*({"name": n} | e for n, e in tools.items()), name=name)
        ),
        st.sampled_from([{"vars": {"V": f"http://{host}.example"}} for host in "ab"]),
        st.sampled_from([{"ui_resources": [{"id": "shared", "entry": page}]} for page in ("a.html", "b.html")]),
        some(
            title=["T"],
            resources=[
                [{"uri": "doc://a", "file": "a.md", **more}] for more in ({}, {"title": "A"}, {"scopes": "admin"})
            ],
            prompts=[
                [{"name": "p", **more}] for more in ({"text": "x"}, {"file": "a.md"}, {"text": "x", "title": "P"})
            ],
        ),
    )


def a_function(name):
    blocks = [False, True, {"servers": "shop"}, *({"servers": "shop", "ui": ui} for ui in UIS)]
    return merged(st.just({"kind": "Function", "name": name}), SEEN, BACKEND, some(mcp=blocks, enabled=[True, False]))


SOUND = {
    "shop.yaml": a_server("shop"),
    "f.yaml": a_function("f"),
    "g.yaml": a_function("g"),
    "a.html": st.sampled_from([PAGE, "<p>two"]),
    "b.html": st.sampled_from([PAGE, "<p>three"]),
    "a.md": st.sampled_from(["one", "two"]),
}
WILD = {
    **{name: st.sampled_from([None, "[", "# nothing", "kind: Function\nname: f\noops: 1"]) for name in SOUND},
    "other.yaml": st.none() | a_server("other") | a_function("f"),
}


def edit(choices):
    return st.one_of([st.fixed_dictionaries({name: content}) for name, content in choices.items()])


def series(step):
    return st.tuples(st.fixed_dictionaries(SOUND), st.lists(step, min_size=3, max_size=10)).map(lambda s: [s[0], *s[1]])


def trees(root, edits):
    for each in edits:
        write(root, {name: content for name, content in each.items() if content is not None or (root / name).exists()})
        yield FolderTree(root, {})
