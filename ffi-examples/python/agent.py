"""An agent that streams tokens, calls tools in parallel, asks before it acts, and survives kill -9.

python mock_model.py 8700 &
python -m libqueue worker agent.py --concurrency 50 &
lq runs start agent '"Plan a day in Lisbon and Porto"' --id trip
lq runs events trip --follow &
lq runs signal trip approval true
lq runs result trip
"""

import asyncio
import json
import os
from typing import Any

import httpx
import libqueue

Message = dict[str, Any]
MAX_TURNS = 20
NEEDS_APPROVAL = {"book"}

# One client serves every run of the process, since they share an event loop.
api = httpx.AsyncClient(base_url=os.environ.get("MODEL_URL", "http://127.0.0.1:8700"), timeout=60)


@libqueue.activity(retries=5, retry_on=httpx.HTTPError, timeout=120)
async def think(messages: list[Message]) -> Message:
    """An attempt that is cut short starts over. Each token's event says which attempt it is of."""
    reply: Message = {"role": "assistant", "content": "", "tool_calls": []}
    async with api.stream("POST", "/chat", json={"messages": messages}) as response:
        response.raise_for_status()
        async for line in response.aiter_lines():
            if line.startswith("data: "):
                delta = json.loads(line.removeprefix("data: "))
                reply["tool_calls"] += delta.get("tool_calls", [])
                if token := delta.get("content"):
                    reply["content"] += token
                    libqueue.emit("token", token)
    return reply


@libqueue.activity(retries=3, retry_on=httpx.TransportError, timeout=30)
async def call_tool(name: str, arguments: dict[str, Any]) -> str:
    headers = {"Idempotency-Key": libqueue.idempotency_key()}
    response = await api.post(f"/tools/{name}", json=arguments, headers=headers)
    return response.text


async def answer(call: dict[str, Any]) -> Message:
    is_allowed = True
    if call["name"] in NEEDS_APPROVAL:
        libqueue.emit("question", call)
        try:
            # The other tools go on. Once they are done the run parks, and costs nothing.
            is_allowed = libqueue.receive("approval", timeout=24 * 3600)
        except TimeoutError:
            is_allowed = False
    content = await call_tool(call["name"], call["arguments"]) if is_allowed else "Not approved."
    return {"role": "tool", "tool_call_id": call["id"], "content": content}


@libqueue.workflow
async def agent(prompt: str) -> str:
    messages: list[Message] = [{"role": "user", "content": prompt}]
    for _ in range(MAX_TURNS):
        reply = await think(messages)
        if not reply["tool_calls"]:
            return str(reply["content"])
        messages += [reply, *await asyncio.gather(*map(answer, reply["tool_calls"]))]
    raise RuntimeError(f"no answer after {MAX_TURNS} turns")
