// A host that speaks only MCP-UI: it shows the resource that a result embeds.
import * as ui from "@mcp-ui/client";
import { createElement } from "react";
import { createRoot } from "react-dom/client";
import { connected } from "./connected.js";

const root = createRoot(document.body.appendChild(document.createElement("div")));
window.heard = [];

window.show = async ({ url, name, args }) => {
  const client = await connected(url);
  const { resource } = (await client.callTool({ name, arguments: args })).content.find(ui.isUIResource);
  async function onUIAction({ type, payload }) {
    heard.push({ method: type, params: payload });
    if (type === "tool") return client.callTool({ name: payload.toolName, arguments: payload.params });
  }
  const remoteDomProps = { remoteElements: [ui.remoteButtonDefinition, ui.remoteTextDefinition] };
  root.render(createElement(ui.UIResourceRenderer, { key: name, resource, onUIAction, remoteDomProps }));
  return resource.mimeType;
};
