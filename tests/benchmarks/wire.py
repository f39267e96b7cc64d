"""An MCP client that takes little of the two cores from what it measures."""

import asyncio
import re

import httptools
from pydantic_core import from_json, to_json

STATELESS, HANDSHAKE = "2026-07-28", "2025-11-25"
US = {"name": "bench", "version": "0"}
ENVELOPE = {
    f"io.modelcontextprotocol/{key}": value
    for key, value in {"protocolVersion": STATELESS, "clientCapabilities": {}, "clientInfo": US}.items()
}


class Wire(asyncio.Protocol):
    """One connection, with one request on it at a time."""

    def __init__(self, port, path):
        self.port, self.path, self.session = port, path, None
        self.parser = httptools.HttpResponseParser(self)
        self.on_event, self.last_id = None, 0

    @classmethod
    async def open(cls, port, path, generation=STATELESS):
        _, wire = await asyncio.get_running_loop().create_connection(lambda: cls(port, path), "127.0.0.1", port)
        wire.generation = generation
        if generation == HANDSHAKE:
            await wire.ask("initialize", protocolVersion=HANDSHAKE, capabilities={}, clientInfo=US)
            await wire.send({"method": "notifications/initialized"})
        return wire

    def connection_made(self, transport):
        self.transport, self.close = transport, transport.close

    def connection_lost(self, error):
        if (done := getattr(self, "done", None)) and not done.done() and not self.on_event:
            done.set_exception(ConnectionError("closed before the reply"))

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_header(self, name, value):
        if name.lower() == b"mcp-session-id":
            self.session = value.decode()

    def on_headers_complete(self):
        self.began.set_result(None)

    def on_body(self, body):
        (self.on_event or self.chunks.append)(body)

    def on_message_complete(self):
        self.done.set_result(b"".join(self.chunks))

    def send(self, message, headers=""):
        """With no message, a GET."""
        body = to_json({"jsonrpc": "2.0", **message}) if message else b""
        headers += f"Mcp-Session-Id: {self.session}\r\n" if self.session else ""
        head = (
            f"{'POST' if message else 'GET'} {self.path} HTTP/1.1\r\nHost: 127.0.0.1:{self.port}\r\n"
            "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
            f"MCP-Protocol-Version: {self.generation}\r\n{headers}Content-Length: {len(body)}\r\n\r\n"
        )
        loop = asyncio.get_running_loop()
        self.chunks, self.began, self.done = [], loop.create_future(), loop.create_future()
        self.transport.write(head.encode() + body)
        return self.done

    def request(self, method, params):
        headers = ""
        if self.generation == STATELESS:
            params["_meta"] = ENVELOPE
            headers = f"Mcp-Method: {method}\r\n" + (f"Mcp-Name: {params['name']}\r\n" if "name" in params else "")
        self.last_id += 1
        return self.send({"id": self.last_id, "method": method, "params": params}, headers)

    async def ask(self, method, **params):
        return self.message_in(await self.request(method, params))

    def message_in(self, body):
        if self.parser.get_status_code() == 503:
            raise ConnectionError("not ready")
        message = from_json(body if body.startswith(b"{") else body.rpartition(b"data:")[2])
        assert message["id"] == self.last_id, message
        return message

    async def call(self, name, number):
        """Whether the tool is there. If it is, its reply must be what the backend says to these arguments."""
        message = await self.ask("tools/call", name=name, arguments={"id": f"r{number}", "limit": 5})
        if (result := message.get("result")) is None or result.get("isError"):
            assert re.search("Unknown tool|does not exist", str(message)), message
            return False
        assert from_json(result["content"][0]["text"]) == {"target": f"/{name}/r{number}?limit=5"}, result
        return True

    async def listen(self, told):
        """Returns once the stream is open. `told` is called for each change of the tools."""
        self.on_event = lambda chunk: b"tools/list_changed" in chunk and told()
        if self.generation == STATELESS:
            self.request("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
        else:
            self.send(None)
        await self.began
        assert self.parser.get_status_code() == 200
