// What `runtime: true` gives a widget. Keep a copy beside your widgets, and an editor will check them against it.

interface McpContentBlock {
  type: string;
  text?: string;
  [more: string]: unknown;
}

interface McpToolResult<Data = any> {
  content: McpContentBlock[];
  structuredContent?: Data;
  isError?: boolean;
  _meta?: Record<string, unknown>;
}

interface McpHostContext {
  theme?: "light" | "dark";
  locale?: string;
  timeZone?: string;
  displayMode?: "inline" | "fullscreen" | "pip";
  /** The tool whose call opened this view. */
  toolInfo?: { id?: string | number; tool: { name: string; [more: string]: unknown } };
  [more: string]: unknown;
}

/** A listener that comes late is given the last value. Each `on…` returns a function that removes its listener. */
interface McpView {
  /** The arguments of the call that opened this view. */
  onToolInput<Arguments = Record<string, any>>(listener: (args: Arguments) => void): () => void;
  /** That call's result, and each result of `callTool`. `tool` is undefined if the host did not name it. */
  onToolResult<Data = any>(listener: (result: McpToolResult<Data>, tool: string | undefined) => void): () => void;
  /** The whole context, at the start and on each change. Its theme has already been applied. */
  onHostContext(listener: (context: McpHostContext) => void): () => void;
  /** A tool's own failure is a result with `isError`. A refusal by the host rejects. */
  callTool<Data = any>(name: string, args?: Record<string, unknown>): Promise<McpToolResult<Data>>;
  /** Replaces what the model will know of this view at its next turn: text, content blocks, or data. */
  updateModelContext(content: string | McpContentBlock[] | object): Promise<unknown>;
  /** Says this in the chat as the user, which starts a turn. */
  sendMessage(text: string): Promise<{ isError?: boolean }>;
  openLink(url: string | URL): Promise<{ isError?: boolean }>;
  /** Undefined if the server does not know its own origin. */
  getServerOrigin(): string | undefined;
}

declare var mcp: McpView;
