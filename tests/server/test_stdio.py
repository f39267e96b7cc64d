import json
import subprocess

import pytest
from mcp import StdioServerParameters

from tests.support.clients import TOOLS, listening, names, stateless
from tests.support.repo import server, tool, write
from tests.support.serving import COMMAND, Lines, json_line, run

pytestmark = pytest.mark.anyio


async def test_the_local_user_has_every_scope_and_is_told_of_commits(repo, generation):
    repo.commit({"s.yaml": server(tool("a", scopes="a"), scopes="b")})
    repo.commit({"s.yaml": "a broken tip: ["})
    command = StdioServerParameters(
        command=COMMAND[0], args=[*COMMAND[1:], "serve", str(repo.path), "--ref", "HEAD", "--stdio"]
    )
    async with listening(command, generation) as (client, heard):
        assert await names(client) == ["a"]
        repo.commit({"s.yaml": server(tool("b", scopes="a", returns="${caller.scopes}"), scopes="b")})
        assert await heard.until(TOOLS) == [TOOLS]
        assert (await client.call_tool("b")).structured_content == {"result": ["a", "b"]}


@pytest.mark.parametrize("stop", [lambda p: p.stdin.close(), lambda p: p.terminate()], ids=["end of input", "SIGTERM"])
def test_a_call_in_flight_is_answered_before_the_exit(tmp_path, backend, stop):
    write(tmp_path, {"s.yaml": server(tool("a", http={"url": f"{backend.url}/slow"}))})
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "serve", tmp_path, "--stdio", "--server", "shop"], text=True, **pipes) as process:
        replies = Lines(process.stdout, json_line)
        print(json.dumps(stateless("tools/call", name="a")["json"]), file=process.stdin, flush=True)
        assert backend.arrived.acquire(timeout=60)
        stop(process)
        backend.release.set()
        assert process.wait(60) == 0
        replies.reader.join()
    assert [reply["result"]["structuredContent"] for reply in replies.seen] == [{"slow": True}]


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ([], "--server: other, shop"),
        (["--server", "nope"], "no Server is 'nope'"),
        (["--port", "1"], "--port has no use"),
    ],
)
def test_what_stdio_cannot_do_is_exit_2(tmp_path, arguments, says):
    result = run(
        "serve", write(tmp_path, {"s.yaml": server(), "t.yaml": server(name="other")}), "--stdio", *arguments, input=""
    )
    assert (result.returncode, result.stdout, says in result.stderr) == (2, "", True)
