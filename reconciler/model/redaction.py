"""Keeping secrets out of errors."""

import json
from collections.abc import Iterable
from urllib.parse import quote, quote_plus


def redact(text: str, secrets: Iterable[str]) -> str:
    """Servers echo what they were sent, in whichever encoding it came or goes."""
    forms = set()
    for secret in secrets:
        in_json = json.dumps(secret)[1:-1]
        in_url = (quote(secret, safe=safe) for safe in ("", "/", ":@", ":@/"))
        in_python = (repr(secret)[1:-1], repr(f'"{secret}')[2:-1])  # With and without its apostrophes escaped.
        forms |= {secret, *in_python, in_json, in_json.replace("/", "\\/"), quote_plus(secret), *in_url}
        forms.add(json.dumps(in_json)[1:-1])  # A JSON body, quoted in a JSON reply.
    for form in sorted(forms, key=len, reverse=True):
        text = text.replace(form, "[secret]")
    return text
