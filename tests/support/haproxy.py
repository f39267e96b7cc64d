"""A real HAProxy on loopback, set up from an Ingress as HAProxy's ingress controller would set it up."""

import socket
import subprocess

from tests.support.outside import program
from tests.support.serving import PATIENCE

REPLICA = "X-Replica"
"""The header that names the slot that answered."""
_CONFIG = """
global
  maxconn 500
  stats socket fd@{commands} level admin
defaults
  mode http
  timeout connect 5s
  timeout client 50s
  timeout server {timeout}
frontend ingress
  bind fd@{clients}
  use_backend fleet if {{ path_beg {prefix}/ }}
backend fleet
  option forwardfor
  option redispatch
  balance {balance}
{snippet}
  http-response set-header {header} %s
  server-template slot 6 127.0.0.1:1 disabled
"""


class Proxy:
    def __init__(self):
        self._clients, self._commands = (socket.create_server(("127.0.0.1", 0)) for _ in range(2))
        self.port = self._clients.getsockname()[1]
        self._process = None

    def start(self, ingress, config):
        said = {name.removeprefix("haproxy.org/"): value for name, value in ingress["metadata"]["annotations"].items()}
        (path,) = ingress["spec"]["rules"][0]["http"]["paths"]
        sockets = {"clients": self._clients.fileno(), "commands": self._commands.fileno()}
        settings = {"timeout": said["timeout-server"], "balance": said["load-balance"], "prefix": path["path"]}
        config.write_text(_CONFIG.format(**sockets, **settings, snippet=said["backend-config-snippet"], header=REPLICA))
        self._process = subprocess.Popen([program("haproxy"), "-db", "-f", config], pass_fds=sockets.values())

    def add(self, slot, port):
        self._command(f"set server fleet/{slot} addr 127.0.0.1 port {port}; set server fleet/{slot} state ready")

    def remove(self, slot):
        self._command(f"set server fleet/{slot} state maint")

    def _command(self, line):
        with socket.create_connection(self._commands.getsockname(), PATIENCE) as connection:
            connection.sendall(f"{line}\n".encode())
            connection.makefile().read()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process:
            self._process.kill()
            self._process.wait(PATIENCE)
        self._clients.close()
        self._commands.close()
