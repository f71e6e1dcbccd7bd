"""A client on the official MCP SDK: client.py MODE (URL | SERVER...).

MODE is a revision, `sse` for the transport of 2024-11-05, or `oauth` to sign in.
It answers each JSON line of stdin: `"list"`, `"resources"`, `"sign out"`, `{"read": URI}`,
`{"prompt": NAME, "arguments": ARGUMENTS}` or `[TOOL, ARGUMENTS]`.
Asked a question by the server, it answers with the content of /tmp/answer.
"""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from mcp import Client, MCPError, StdioServerParameters
from mcp.client.oauth import BrowserAuth
from mcp.client.sse import sse_client
from mcp.types import ElicitResult

visits: list[asyncio.Task[object]] = []


async def visit(url: str) -> None:
    visits.append(asyncio.create_task(asyncio.to_thread(urlopen, url)))


async def elicit(*_: object) -> ElicitResult:
    return ElicitResult(action="accept", content={"reason": Path("/tmp/answer").read_text()})


async def answer(client: Client, step: Any) -> object:
    if step == "list":
        tools = (await client.list_tools()).tools
        return {tool.name: list(tool.input_schema.get("properties", {})) for tool in tools}
    if step == "resources":
        await client.list_resource_templates()
        return len((await client.list_resources()).resources)
    if step == "sign out":
        return await client.auth.for_server(sys.argv[2]).delete_tokens()
    if "read" in step:
        return (await client.read_resource(step["read"])).contents[0].text
    if "prompt" in step:
        return (await client.get_prompt(step["prompt"], step["arguments"])).messages[0].content.text
    result = await client.call_tool(*step)
    return {"error" if result.is_error else "ok": result.content[0].text}


def connect(mode: str, first: str, *rest: str) -> Client:
    if mode == "sse":
        return Client(sse_client(first), mode="legacy")
    if mode == "oauth":
        return Client(first, mode="legacy", auth=BrowserAuth("test", open_url=visit))
    server = first if "://" in first else StdioServerParameters(command=first, args=list(rest))
    return Client(server, mode=mode, elicitation_callback=elicit)


async def main() -> None:
    async with connect(*sys.argv[1:]) as client:
        while line := await asyncio.to_thread(sys.stdin.readline):
            try:
                reply = await answer(client, json.loads(line))
            except MCPError as error:
                reply = {"error": str(error)}
            print(json.dumps(reply), flush=True)


asyncio.run(main())
