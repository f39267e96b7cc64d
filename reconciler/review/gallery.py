"""`diff --screenshots`: each affected widget before and after, and as a host that has cached it will show it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from reconciler.model import limits
from reconciler.model.snapshot import Server, Snapshot, unversioned
from reconciler.model.values import canonical
from reconciler.review.browser import Scene, look_at
from reconciler.review.flaws import flaws_in, notes_on, scenes_of
from reconciler.widgets.inject import injected

REPORT = "index.html"


@dataclass(frozen=True)
class _Row:
    before: Scene | None
    after: Scene | None

    @property
    def newest(self) -> Scene:
        scene = self.after or self.before
        assert scene
        return scene

    @property
    def scenes(self) -> dict[str, Scene]:
        old, new = self.before, self.after
        cached = old and new and new._replace(widget=old.widget, assets=old.assets)
        return {name: scene for name, scene in (("before", old), ("after", new), ("cached", cached)) if scene}


def write(folder: Path, before: Snapshot, after: Snapshot, verdict: str) -> Path:
    """Gives the report's path. Its pictures are beside it."""
    names = sorted(before.servers.keys() | after.servers.keys())
    affected = [row for name in names for row in _rows(before.servers.get(name), after.servers.get(name))]
    rows = _spread(affected)[: limits.PICTURED_EXAMPLES]
    folder.mkdir(parents=True, exist_ok=True)
    sights = iter(look_at([scene for row in rows for scene in row.scenes.values()], "--screenshots", pictures=True))
    shown = []
    for number, row in enumerate(rows, 1):
        newest, cells = row.newest, {}
        title = f"{newest.server.name}/{newest.tool.listing['name']}"
        for side, scene in row.scenes.items():
            sight, file = next(sights), f"{number:02}-{re.sub(r'[^A-Za-z0-9_]', '-', title)[:100]}-{side}.png"
            if sight.picture:
                (folder / file).write_bytes(sight.picture)
            notes = [note.replace("`", "") for note in notes_on(scene, sight)]
            cells[side] = {"file": sight.picture and file, "flaws": flaws_in(scene, sight), "notes": notes}
        uri, example = unversioned(newest.widget.listing["uri"]), newest.example and newest.example["name"]
        shown.append({"title": title, "uri": uri, "example": example, "cells": cells})
    template = files(__package__).joinpath("gallery.html").read_text("utf-8")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    page = environment.from_string(template).render(verdict=verdict, rows=shown, cut=len(affected) - len(rows))
    (folder / REPORT).write_bytes(page.encode(errors="replace"))
    return folder / REPORT


def _rows(old: Server | None, new: Server | None) -> Iterator[_Row]:
    before, after = _by_tool(old), _by_tool(new)
    for name in sorted(before.keys() | after.keys()):
        earlier, later = before.get(name, []), after.get(name, [])
        if not later:
            yield _Row(earlier[0], None)
        named = {scene.example["name"]: scene for scene in earlier if scene.example}
        for index, scene in enumerate(later):
            was = named.get(scene.example and scene.example["name"]) or next(iter(earlier[index:] or earlier), None)
            if was and was.example is None:  # A running server tells no examples, and a base may have had none.
                was = _with_data_of(scene, was)
            if was is None or _appearance(was) != _appearance(scene):
                yield _Row(was, scene)


def _by_tool(server: Server | None) -> dict[str, list[Scene]]:
    scenes: dict[str, list[Scene]] = {}
    for scene in scenes_of(server) if server else ():
        scenes.setdefault(scene.tool.listing["name"], []).append(scene)
    return scenes


def _with_data_of(new: Scene, old: Scene) -> Scene:
    if old.widget.assets is None and injected(old.widget.content).base:  # Nor does it tell its assets.
        old = old._replace(widget=replace(old.widget, assets=new.assets), assets=new.assets)
    return old._replace(server=new.server, example=new.example)


def _appearance(scene: Scene) -> str:
    """All that decides what it looks like. A widget with no base may still fetch assets from the server's origin."""
    data = scene.example and [scene.example["arguments"], scene.example["result"]]
    assets = "/assets/" in scene.widget.content and scene.widget.assets is None and scene.assets.version
    return canonical(
        [scene.widget.content, scene.widget.ui("csp"), scene.tool.listing.get("outputSchema"), data, assets]
    )


def _spread(rows: list[_Row]) -> list[_Row]:
    """In order, unless some must be cut: then each widget has one before any has a second."""
    if len(rows) <= limits.PICTURED_EXAMPLES:
        return rows
    seen: dict[str, int] = {}
    ranks = []
    for row in rows:
        uri = row.newest.widget.listing["uri"]
        seen[uri] = seen.get(uri, 0) + 1
        ranks.append(seen[uri])
    return [row for _, row in sorted(zip(ranks, rows, strict=True), key=lambda pair: pair[0])]
