"""Ports on loopback, for a server that cannot pick its own."""

import contextlib
import socket


def free_ports(count):
    """All are held together, so that they differ."""
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def free_port():
    return free_ports(1)[0]
