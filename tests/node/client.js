// An idle TypeScript client: node client.js 1|2 URL
// It prints a JSON line for each notification, and for each tool named on stdin, the list and that tool's result.
import { createInterface } from "node:readline";

const [major, url] = process.argv.slice(2);
const print = (value) => console.log(JSON.stringify(value));
const info = { name: `typescript-${major}`, version: "0" };
let client;

if (major === "1") {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StreamableHTTPClientTransport } = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
  client = new Client(info);
  client.fallbackNotificationHandler = async ({ method }) => print({ heard: method });
  await client.connect(new StreamableHTTPClientTransport(new URL(url)));
} else {
  const { Client, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
  client = new Client(info, { versionNegotiation: { mode: { pin: "2026-07-28" } } });
  client.fallbackNotificationHandler = async ({ method }) => print({ heard: method });
  await client.connect(new StreamableHTTPClientTransport(new URL(url)));
  await client.listen({ toolsListChanged: true, resourcesListChanged: true, promptsListChanged: true });
}
print({ capabilities: client.getServerCapabilities() });

for await (const name of createInterface({ input: process.stdin })) {
  const { tools } = await client.listTools();
  print({ tools: tools.map((tool) => tool.name), result: await client.callTool({ name, arguments: {} }) });
}
await client.close();
