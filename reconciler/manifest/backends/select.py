"""Mistakes in a `select` that would otherwise show only in calls."""

from collections.abc import Iterator
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions

from reconciler.model.values import suggest

_ROOTS = ("status", "headers", "links", "body")
_START_AT_FIRST_CHILD = ("subexpression", "index_expression", "flatten", "pipe")


def complaints(expression: str) -> list[str]:
    try:
        return list(_complaints(jmespath.compile(expression).parsed, at_root=True))
    except (JMESPathError, RecursionError) as error:
        return [f"{str(error).splitlines()[0].rstrip(':')}; correct the JMESPath"]


def _complaints(node: Any, *, at_root: bool) -> Iterator[str]:
    if not isinstance(node, dict):  # A slice's bounds.
        return
    kind, name = node["type"], str(node.get("value"))
    if kind == "field" and at_root and name not in _ROOTS:
        yield f"select starts at {', '.join(_ROOTS)}; {suggest(name, _ROOTS, f'write body.{name}')}"
    known = vars(Functions)["FUNCTION_TABLE"]
    if kind == "function_expression" and name not in known:
        yield f"JMESPath has no function {name!r}; {suggest(name, known, 'use one of its own')}"
    moves_on = kind in _START_AT_FIRST_CHILD or kind.endswith("projection")
    for index, child in enumerate(node["children"]):
        yield from _complaints(child, at_root=at_root and kind != "expref" and not (moves_on and index))
