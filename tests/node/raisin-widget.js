// A widget's script, built on RaisinDB's helper.
import { callTool, getServerOrigin, onToolResult } from "@raisindb/mcp-ui-client";

onToolResult(({ structuredContent }) => { document.querySelector("p").textContent = `${structuredContent.n} from ${getServerOrigin()}`; });
document.querySelector("button").onclick = () => callTool("count", { n: 2 });
