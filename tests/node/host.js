// A host page, bundled when the tests run: the official client and AppBridge, and a sandboxed frame.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { AppBridge, PostMessageTransport, getToolUiResourceUri } from "@modelcontextprotocol/ext-apps/app-bridge";

// Calls a tool and shows its widget, or the one at `uri`. Gives the URI that it read.
window.show = async ({ url, name, args, uri }) => {
  const client = new Client({ name: "host", version: "0" }, { versionNegotiation: { mode: "auto" } });
  await client.connect(new StreamableHTTPClientTransport(new URL(url)));
  const { tools } = await client.listTools();
  uri ??= getToolUiResourceUri(tools.find((tool) => tool.name === name));
  const [widget] = (await client.readResource({ uri })).contents;
  const result = await client.callTool({ name, arguments: args });

  const frame = document.createElement("iframe");
  frame.sandbox = "allow-scripts";
  frame.style = "width: 480px; border: 1px solid #ccc";
  const connect = widget._meta?.ui?.csp?.connectDomains?.join(" ") ?? "'none'";
  frame.csp = `default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src ${connect}`;
  document.body.replaceChildren(frame);

  const bridge = new AppBridge(client, { name: "host", version: "0" }, { serverTools: {}, logging: {} });
  bridge.onsizechange = ({ height }) => { frame.style.height = `${height}px`; };
  const initialized = new Promise((resolve) => { bridge.oninitialized = resolve; });
  await bridge.connect(new PostMessageTransport(frame.contentWindow, frame.contentWindow));
  frame.srcdoc = widget.text;
  await initialized;
  await bridge.sendToolInput({ arguments: args });
  await bridge.sendToolResult(result);
  return uri;
};
