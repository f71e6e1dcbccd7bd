// A client on the official TypeScript MCP SDK, with the arguments and the lines of client.py.
// It prints `{"fault": MESSAGE}` for an error that belongs to no request.

import { webcrypto } from "node:crypto";
import { createInterface } from "node:readline";

import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { InMemoryOAuthClientProvider } from "@modelcontextprotocol/sdk/examples/client/simpleOAuthClientProvider.js";

// Node 18 has no such global.
globalThis.crypto ??= webcrypto;

const [mode, first, ...args] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" });

async function signIn(url) {
  let page;
  const callback = "http://127.0.0.1:8090/callback";
  const metadata = { client_name: "test", redirect_uris: [callback], token_endpoint_auth_method: "none" };
  const authProvider = new InMemoryOAuthClientProvider(callback, metadata, (opened) => (page = opened));
  const refused = new StreamableHTTPClientTransport(url, { authProvider });
  await new Client({ name: "test", version: "1" }).connect(refused).catch((error) => {
    if (!(error instanceof UnauthorizedError)) throw error;
  });
  const consent = await fetch(page, { redirect: "manual" });
  await refused.finishAuth(new URL(consent.headers.get("location")).searchParams.get("code"));
  return new StreamableHTTPClientTransport(url, { authProvider });
}

function transport() {
  if (!first.includes("://")) return new StdioClientTransport({ command: first, args });
  if (mode === "oauth") return signIn(new URL(first));
  return new (mode === "sse" ? SSEClientTransport : StreamableHTTPClientTransport)(new URL(first));
}

async function call(name, parameters) {
  for await (const message of client.experimental.tasks.callToolStream({ name, arguments: parameters })) {
    if (message.type === "error") throw message.error;
    if (message.type === "result") return message.result;
  }
}

async function answer(step) {
  if (step === "list") {
    const { tools } = await client.listTools();
    return Object.fromEntries(tools.map((tool) => [tool.name, Object.keys(tool.inputSchema.properties ?? {})]));
  }
  if (step.read) return (await client.readResource({ uri: step.read })).contents[0].text;
  if (step.send) {
    const fault = new Promise((resolve) => (client.onerror = resolve));
    await client.transport.send(step.send);
    return { fault: (await fault).message };
  }
  const result = await call(...step);
  // Half of a surrogate pair would not be JSON to the test.
  const text = result.content[0].text.replace(/\p{Surrogate}/gu, "<half>");
  return { [result.isError ? "error" : "ok"]: text };
}

await client.connect(await transport());
for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await answer(JSON.parse(line)).catch((error) => ({ error: error.message }))));
}
await client.close();
