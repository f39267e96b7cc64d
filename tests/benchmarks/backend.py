"""The API behind every tool. It answers with the target that it was asked for, and costs as little as Python can."""

import asyncio
import json
import sys

import uvloop


class Echo(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.unread = transport, b""

    def data_received(self, data):
        *requests, self.unread = (self.unread + data).split(b"\r\n\r\n")
        for request in requests:
            body = json.dumps({"target": request.split(b" ", 2)[1].decode()}).encode()
            head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body)
            self.transport.write(head + body)


async def main(port):
    await (await asyncio.get_running_loop().create_server(Echo, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
