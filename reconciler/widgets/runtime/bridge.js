// Plays an MCP-UI host to a widget, on top of an Apps host. Gives the function that takes the widget's messages.
function bridge({ mcp, host }, send, resize) {
  let renderData;
  let isListening = false;
  let pushing;

  const push = (messageId) => send({ type: "ui-lifecycle-iframe-render-data", messageId, payload: { renderData } });
  function update(more) {
    renderData = { ...renderData, ...more };
    clearTimeout(pushing);
    // Many such widgets draw once, from the first data that they get.
    if (isListening && renderData.toolOutput) pushing = setTimeout(push);
  }
  function listening() {
    isListening = true;
    update({});
  }
  mcp.onHostContext(({ theme, locale, displayMode }) => update({ theme, locale, displayMode }));
  mcp.onToolInput((toolInput) => update({ toolInput }));
  const answered = new Promise((resolve) => mcp.onToolResult((toolOutput) => resolve(update({ toolOutput }))));
  addEventListener("load", listening);

  const actions = new Map(Object.entries({
    tool: ({ toolName, params }) => host.request("tools/call", { name: toolName, arguments: params ?? {} }),
    prompt: ({ prompt }) => mcp.sendMessage(prompt),
    // The agent decides what an intent does, and so stays the owner of state.
    intent: ({ intent, params }) => mcp.sendMessage(`Intent: ${intent}\n${JSON.stringify(params ?? {})}`),
    link: ({ url }) => mcp.openLink(url),
    notify: ({ message }) => host.notify("notifications/message", { level: "info", data: message }),
  }));

  return async (message) => {
    const isShort = typeof message?.intent === "string" && !actions.has(message.type);
    const { type, payload, messageId } = isShort
      ? { ...message, type: "intent", payload: { intent: message.intent, params: message.payload } }
      : message ?? {};
    if (type === "ui-lifecycle-iframe-ready") return listening();
    if (type === "ui-request-render-data") return answered.then(() => push(messageId));
    if (type === "ui-size-change") return payload?.height > 0 && resize(payload.height);
    if (typeof type !== "string") return;
    const reply = (type, payload) => messageId !== undefined && send({ type, messageId, payload });
    reply("ui-message-received");
    try {
      if (!actions.has(type)) throw new Error(`An Apps host has no action ${type}`);
      reply("ui-message-response", { response: await actions.get(type)(payload ?? {}) });
    } catch (error) {
      console.warn(error);
      reply("ui-message-response", { error: error.message });
    }
  };
}

// For a widget in this page. A cross-origin parent cannot be patched, but `window.parent` can be replaced.
function bridgeThisPage(connected) {
  const standIn = { postMessage: (message) => void take(structuredClone(message)) };
  const send = (data) => setTimeout(() => {
    dispatchEvent(Object.defineProperty(new MessageEvent("message", { data }), "source", { value: standIn }));
  });
  const take = bridge(connected, send, connected.setHeight);
  window.parent = standIn;
}
