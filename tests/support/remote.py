"""Git's own HTTP server on loopback, which can be made to fail, and SSH keys."""

import gzip
import os
import subprocess
import threading
from base64 import b64encode

import pytest

from tests.support.backend import Backend
from tests.support.outside import program
from tests.support.serving import PATIENCE


class GitServer(Backend):
    """Serves a `Repo` as committed. `trouble` is None, "error", "hang up", "silence", or "silence in fetch"."""

    def __init__(self, repo):
        super().__init__()
        self.repo = repo
        self.login = None
        self.trouble = None
        self.routes = dict.fromkeys(("/r.git/info/refs", "/r.git/git-upload-pack"), self._answer)
        self._mended = threading.Event()

    @property
    def remote(self):
        return f"{self.url}/r.git"

    def mend(self):
        self.trouble = None
        waiting, self._mended = self._mended, threading.Event()
        waiting.set()

    def _answer(self, request):
        body = gzip.decompress(request.body) if request.headers["Content-Encoding"] else request.body
        mended, trouble, sent = self._mended, self.trouble, request.headers["Authorization"]
        if self.login and sent != f"Basic {b64encode(self.login.encode()).decode()}":
            return 401, b"", {"WWW-Authenticate": 'Basic realm="git"'}
        if trouble == "error":  # Git shows a plain-text body.
            return 500, f"No good: {sent} {self.login}".encode(), {"Content-Type": "text/plain"}
        if trouble == "silence" or (trouble == "silence in fetch" and b"command=fetch" in body):
            self.arrived.release()
            mended.wait(PATIENCE)
            return None
        return None if trouble == "hang up" else self._cgi(request, body)

    def _cgi(self, request, body):
        path, _, query = request.target.partition("?")
        environment = os.environ | {
            "GIT_PROJECT_ROOT": str(self.repo.path),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers["Git-Protocol"] or "",
            "PATH_INFO": path.replace("/r.git", "/.git"),
            "QUERY_STRING": query,
            "REQUEST_METHOD": request.method,
            "CONTENT_TYPE": request.headers["Content-Type"] or "",
        }
        said = subprocess.run(["git", "http-backend"], input=body, capture_output=True, env=environment).stdout
        head, _, reply = said.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        headers.pop("Content-Length", None)
        return int(headers.pop("Status", "200")[:3]), reply, headers

    def __exit__(self, *_):
        self.mend()
        super().__exit__()


@pytest.fixture
def git_server(repo):
    with GitServer(repo) as running:
        yield running


def new_key(path):
    """Gives the public half."""
    subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path], check=True)
    return path.with_name(f"{path.name}.pub").read_text().strip()
