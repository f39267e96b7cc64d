"""From the bindings of many tools to the widgets that are listed: one for each file and policy."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reconciler.manifest.bindings import Binding, resolve_meta
from reconciler.model.diagnostics import Problem
from reconciler.model.snapshot import Widget, fewest
from reconciler.model.values import Json
from reconciler.widgets.identity import MIME_TYPE, Page, version


@dataclass
class _Claim:
    binding: Binding
    page: Page
    meta: Json
    version: str
    first_tool: str
    audience: set[frozenset[str]]

    @property
    def uri(self) -> str:
        return f"{self.binding.uri}?v={self.version}" if self.binding.versioned else self.binding.uri


class Claims:
    """The distinct bindings of one group of tools."""

    def __init__(self) -> None:
        self._claims: dict[Binding, _Claim] = {}

    def add(
        self,
        tool: str,
        scopes: frozenset[str],
        binding: Binding,
        page: Page,
        variables: Mapping[str, str],
        problems: list[Problem],
    ) -> str:
        """Returns the widget's URI."""
        if (claim := self._claims.get(binding)) is None:
            meta = resolve_meta(binding, variables, problems)
            claim = self._claims[binding] = _Claim(binding, page, meta, version(page, meta), tool, set())
        claim.first_tool = min(claim.first_tool, tool)
        claim.audience.add(scopes)
        return claim.uri

    @staticmethod
    def widgets(groups: Sequence["Claims"], problems: list[Problem]) -> dict[str, list[Widget]]:
        by_uri: dict[str, list[_Claim]] = defaultdict(list)
        owners: dict[str, Binding] = {}
        for claim in sorted((c for group in groups for c in group._claims.values()), key=lambda c: c.first_tool):
            binding, sharers = claim.binding, by_uri[claim.uri]
            owner = owners.setdefault(binding.uri, binding)
            if owner.path != binding.path:
                message = f"{binding.uri} is already the URI of {owner.path!r}, at <other>; give one another uri"
                problems.append(Problem(binding.site, "uri-conflict", message, other=owner.site))
            elif sharers and sharers[0].version != claim.version:
                tools = f"{sharers[0].first_tool!r} and {claim.first_tool!r}"
                message = f"{tools} give {binding.uri} two policies (see <other>); use one, or set versioned: true"
                problems.append(Problem(binding.site, "uri-conflict", message, other=sharers[0].binding.site))
            sharers.append(claim)
        widgets = defaultdict(list)
        for claims in by_uri.values():
            widgets[claims[0].binding.uri].append(_widget(claims))
        return dict(widgets)


def _widget(claims: Sequence[_Claim]) -> Widget:
    first = claims[0]
    listing: Json = {
        "uri": first.uri,
        "name": next((c.binding.name for c in claims if c.binding.name), first.first_tool),
        "description": next((c.binding.description for c in claims if c.binding.description), None),
        "mimeType": MIME_TYPE,
        "_meta": first.meta,
    }
    audience = frozenset(scopes for claim in claims for scopes in claim.audience)
    return Widget(
        listing={key: value for key, value in listing.items() if value},
        scopes=fewest(audience),
        content=first.page.html,
        digest=first.version,
        audience=audience,
    )
