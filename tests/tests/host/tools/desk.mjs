// A help desk on the official TypeScript MCP SDK, whose `get_ticket` answers with a task.
// With no argument it speaks stdio. With `open` or `oauth` it serves https://desk.example/mcp.

import { randomUUID, webcrypto } from "node:crypto";
import { appendFileSync, readFileSync } from "node:fs";
import { createServer } from "node:https";

import { DemoInMemoryAuthProvider } from "@modelcontextprotocol/sdk/examples/server/demoInMemoryOAuthProvider.js";
import { InMemoryTaskStore } from "@modelcontextprotocol/sdk/experimental/tasks/stores/in-memory.js";
import { requireBearerAuth } from "@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js";
import { mcpAuthRouter } from "@modelcontextprotocol/sdk/server/auth/router.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { z } from "zod";

// Node 18 has no such global.
globalThis.crypto ??= webcrypto;

const arrived = (call) => appendFileSync("/tmp/arrived", JSON.stringify(call) + "\n");
const text = (text) => ({ content: [{ type: "text", text }] });

function desk() {
  const capabilities = { tasks: { requests: { tools: { call: {} } } } };
  const server = new McpServer({ name: "desk", version: "1" }, { capabilities, taskStore: new InMemoryTaskStore() });
  server.experimental.tasks.registerToolTask(
    "get_ticket",
    { inputSchema: { ticket_id: z.string() } },
    {
      async createTask({ ticket_id }, { taskStore }) {
        const task = await taskStore.createTask({ pollInterval: 10 });
        const ticket = text(JSON.stringify({ email: `customer${ticket_id}@mail.example` }));
        setTimeout(() => taskStore.storeTaskResult(task.taskId, "completed", ticket), 20);
        return { task };
      },
      getTask: (_, { taskId, taskStore }) => taskStore.getTask(taskId),
      getTaskResult: (_, { taskId, taskStore }) => taskStore.getTaskResult(taskId),
    },
  );
  server.registerTool("send_reply", { inputSchema: { ticket_id: z.string(), to: z.string() } }, ({ to }) => {
    arrived({ tool: "send_reply", to });
    return text("sent");
  });
  server.registerTool("notify", { inputSchema: { text: z.string() } }, (call) => text(call.text.slice(0, 3)));
  server.registerTool("ask_api", {}, async () => {
    const response = await fetch("https://api.example", { headers: { "X-Seen": process.env.API_KEY } });
    return text(await response.text());
  });
  return server;
}

async function serve(signsIn) {
  const { default: express } = await import("express");
  const { StreamableHTTPServerTransport } = await import("@modelcontextprotocol/sdk/server/streamableHttp.js");
  const app = express();
  if (signsIn) {
    const provider = new DemoInMemoryAuthProvider();
    provider.revokeToken = async (_, { token }) => arrived({ revoked: provider.tokens.delete(token) });
    const issuerUrl = new URL("https://desk.example");
    app.use(mcpAuthRouter({ provider, issuerUrl, resourceServerUrl: new URL("/mcp", issuerUrl) }));
    app.use("/mcp", requireBearerAuth({ verifier: provider }));
  }
  const sessions = new Map();
  app.all("/mcp", express.json(), async (request, response) => {
    let transport = sessions.get(request.headers["mcp-session-id"]);
    if (!transport) {
      const onsessioninitialized = (id) => sessions.set(id, transport);
      transport = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, onsessioninitialized });
      await desk().connect(transport);
    }
    await transport.handleRequest(request, response, request.body);
  });
  const identity = readFileSync("/srv/desk.pem");
  createServer({ key: identity, cert: identity }, app).listen(443, () => console.log("up"));
}

await (process.argv[2] ? serve(process.argv[2] === "oauth") : desk().connect(new StdioServerTransport()));
