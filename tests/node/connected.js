import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

export async function connected(url) {
  const client = new Client({ name: "host", version: "0" }, { versionNegotiation: { mode: "auto" } });
  await client.connect(new StreamableHTTPClientTransport(new URL(url)));
  return client;
}
