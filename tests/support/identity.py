"""A real issuer, a user who logs in, and files of static tokens."""

import hashlib
import json
import subprocess
from urllib.parse import parse_qsl, urlsplit

import httpx2
import pytest
from mcp.client.auth import OAuthClientProvider
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientInformationFull, OAuthClientMetadata

from tests.support.outside import NODE, node

CALLBACK = "http://127.0.0.1/callback"  # Never asked for: the user below reads the code from the redirect.


class Issuer:
    def __init__(self, port=0):
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        self._process = subprocess.Popen([node(22), "issuer.js", str(port)], cwd=NODE, text=True, **pipes)
        self.url = json.loads(self._process.stdout.readline())

    def _ask(self, **question):
        print(json.dumps(question), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def token(self, aud, *, kid=None, **claims):
        """A claim that is None is left out."""
        return self._ask(claims={"sub": "ada", "aud": aud, **claims}, **({"kid": kid} if kid else {}))

    def add_key(self, algorithm):
        return self._ask(addKey=algorithm)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()


@pytest.fixture(scope="session")
def issuer():
    with Issuer() as running:
        yield running


class _Storage:
    def __init__(self, client):
        self.tokens, self.client = None, client

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


def logging_in(url, client_id=None):
    """The SDK's OAuth client, with a user who approves. With no `client_id`, it registers."""
    metadata = {"redirect_uris": [CALLBACK], "token_endpoint_auth_method": "none"}
    redirected = {}

    async def open_in_browser(address):
        async with httpx2.AsyncClient() as browser:
            redirected.update(parse_qsl(urlsplit((await browser.get(address)).headers["location"]).query))

    async def callback():
        return AuthorizationCodeResult(**redirected)

    storage = _Storage(client_id and OAuthClientInformationFull(client_id=client_id, **metadata))
    return OAuthClientProvider(url, OAuthClientMetadata(**metadata), storage, open_in_browser, callback)


def token_entry(sub, scopes=()):
    """Its token is `token-of-<sub>`."""
    return {"sub": sub, "sha256": hashlib.sha256(f"token-of-{sub}".encode()).hexdigest(), "scopes": scopes}


def tokens_file(path, **scopes):
    entries = [token_entry(sub, own) for sub, own in scopes.items()]
    path.with_suffix(".new").write_text(json.dumps(entries))
    return path.with_suffix(".new").replace(path)
