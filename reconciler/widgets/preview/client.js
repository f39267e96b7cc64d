// The preview reaches the server as any host does: MCP over Streamable HTTP.

const VERSION = "2025-11-25";
const HELLO = {
  protocolVersion: VERSION,
  clientInfo: { name: "reconciler-preview", version: "1" },
  capabilities: { extensions: { "io.modelcontextprotocol/ui": { mimeTypes: ["text/html;profile=mcp-app"] } } },
};

export function connect(url) {
  let session;
  let lastId = 0;

  const post = (message, id) => fetch(url, {
    method: "POST",
    headers: {
      "Content-Type": "application/json",
      Accept: "application/json, text/event-stream",
      ...(id && { "Mcp-Session-Id": id, "MCP-Protocol-Version": VERSION }),
    },
    body: JSON.stringify({ jsonrpc: "2.0", ...message }),
  });

  async function begin() {
    const reply = await post({ id: ++lastId, method: "initialize", params: HELLO });
    await resultOf(reply);
    const id = reply.headers.get("Mcp-Session-Id");
    await post({ method: "notifications/initialized" }, id);
    return id;
  }

  async function request(method, params = {}, isRetry = false) {
    session ??= begin();
    const id = await session.catch((error) => {
      session = undefined;
      throw error;
    });
    const reply = await post({ id: ++lastId, method, params }, id);
    if (reply.status !== 404 || isRetry) return resultOf(reply);
    session = undefined; // The server has restarted, and has not run the request.
    return request(method, params, true);
  }

  async function listTools(cursor) {
    const { tools, nextCursor } = await request("tools/list", { cursor });
    return nextCursor ? tools.concat(await listTools(nextCursor)) : tools;
  }

  return { request, listTools };
}

async function resultOf(reply) {
  const text = await reply.text();
  const isStream = reply.headers.get("Content-Type")?.startsWith("text/event-stream");
  const last = isStream ? text.split("\n").findLast((line) => line.startsWith("data:"))?.slice(5) : text;
  const { result, error, error_description: why } = JSON.parse(last ?? "{}");
  if (result) return result;
  throw Object.assign(new Error(why ?? error?.message ?? "The server gave no answer."), { code: error?.code });
}
