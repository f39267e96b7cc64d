"""Reading the values of options."""

import os
from collections.abc import Sequence

from reconciler.model.errors import UserError
from reconciler.model.values import seconds


def duration(flag: str, text: str) -> float:
    try:
        return seconds(text)
    except ValueError as error:
        raise UserError(f"{flag} {text}: {error}") from None


def assignments(given: Sequence[str] | None) -> dict[str, str]:
    pairs = [text.partition("=") for text in given or ()]
    if not all(name and equals for name, equals, _ in pairs):
        raise UserError("--var takes NAME=VALUE")
    return {name: value for name, _, value in pairs}


def environment(prefix: str) -> dict[str, str]:
    return {name.removeprefix(prefix): value for name, value in os.environ.items() if name.startswith(prefix)}
