"""Earlier versions of widgets. An old chat asks for the URI that it saw, with a result of the shape it had then."""

from reconciler.model.snapshot import Server, Widget, unversioned


class Retained:
    def __init__(self, keep: int) -> None:
        self._keep = keep
        self._versions: dict[str, dict[str, Widget]] = {}
        """By unversioned URI, then by URI, oldest first."""

    def advance(self, before: Server, after: Server) -> None:
        for base, widgets in before.widgets.items():
            earlier = self._versions.pop(base, {})
            current = {widget.listing["uri"] for widget in after.widgets.get(base, ())}
            earlier |= {widget.listing["uri"]: widget for widget in widgets}
            kept = [(uri, widget) for uri, widget in earlier.items() if uri not in current and uri != base]
            if current and kept and self._keep:
                self._versions[base] = dict(kept[-self._keep :])

    def get(self, uri: str) -> Widget | None:
        return self._versions.get(unversioned(uri), {}).get(uri)
