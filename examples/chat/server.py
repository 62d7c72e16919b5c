"""Serves the chat model named by $MODEL on CPU, with the core of OpenAI's chat completions API."""

import asyncio
import json
import logging
import os
import sys
import time
import uuid
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from typing import Any, Literal

import torch
import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response, StreamingResponse
from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException
from tokenizers.decoders import DecodeStream
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, TopPLogitsWarper

MODEL = os.environ.get("MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
PORT = int(os.environ.get("SKYBUS_SERVE_PORT", "8000"))
MAX_PROMPT_TOKENS = 2048
MAX_REPLY_TOKENS = 512
MAX_ACTIVE_REPLIES = 4  # Each holds an attention cache, so the rest wait.
GREEDY_BELOW = 1e-4  # Dividing by a lower temperature could overflow.

# The port opens only after this, so /health cannot answer early.
try:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
except (OSError, ValueError) as error:
    sys.exit(f"Cannot load the model {MODEL}: {error}")
if not tokenizer.chat_template:
    sys.exit(f"{MODEL} has no chat template. Set MODEL to an instruction-tuned model.")

app = FastAPI()
log = logging.getLogger("uvicorn.error")
reply_slots = asyncio.Semaphore(MAX_ACTIVE_REPLIES)
model_thread = ThreadPoolExecutor(max_workers=1)  # Replies take turns on it, a token at a time.


class Message(BaseModel):
    role: Literal["system", "user", "assistant"]
    content: str = Field(max_length=20_000)


class Chat(BaseModel):
    # Ignoring an option such as `stop` or `tools` would give a wrong answer without a word.
    model_config = ConfigDict(extra="forbid", strict=True)

    messages: list[Message] = Field(min_length=1, max_length=100)
    model: str | None = None  # Clients always send one; there is only one to pick.
    stream: bool = False
    max_tokens: int = Field(default=256, ge=1, le=MAX_REPLY_TOKENS)
    temperature: float = Field(default=0.2, ge=0, le=2)
    top_p: float = Field(default=0.9, gt=0, le=1)


@torch.inference_mode()
def next_token(new_tokens: list[int], cache: DynamicCache, chat: Chat) -> int:
    inputs = torch.tensor([new_tokens])
    scores = model(inputs, cache=cache, logits_to_keep=1).logits[:, -1]
    if chat.temperature < GREEDY_BELOW:
        return int(scores.argmax())
    scores = TopPLogitsWarper(chat.top_p)(inputs, scores / chat.temperature)
    return int(torch.multinomial(scores.softmax(dim=-1), 1))


class Reply:
    def __init__(self, chat: Chat, prompt: list[int], request: Request) -> None:
        self.chat, self.prompt, self.request = chat, prompt, request
        self.head = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": MODEL,
        }
        self.token_count = 0
        self.finish_reason: Literal["stop", "length"] | None = None

    async def pieces(self) -> AsyncGenerator[str, None]:
        """Computes each token only when it is asked for, so nothing runs on for a lost client."""
        loop = asyncio.get_running_loop()
        cache, new_tokens = DynamicCache(config=model.config), self.prompt
        decoder = DecodeStream(skip_special_tokens=True)  # One character may span several tokens.
        try:
            async with reply_slots:
                while not self.finish_reason and not await self.request.is_disconnected():
                    token = await loop.run_in_executor(
                        model_thread, next_token, new_tokens, cache, self.chat
                    )
                    new_tokens = [token]
                    self.token_count += 1
                    if token == tokenizer.eos_token_id:
                        self.finish_reason = "stop"
                    elif self.token_count == self.chat.max_tokens:
                        self.finish_reason = "length"
                    if text := decoder.step(tokenizer.backend_tokenizer, token):
                        yield text
        finally:
            ending = self.finish_reason or "cut off"
            log.info("%s: %d tokens, %s", self.head["id"], self.token_count, ending)

    def event(self, delta: dict[str, str], finish_reason: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        chunk = {**self.head, "object": "chat.completion.chunk", "choices": [choice]}
        return f"data: {json.dumps(chunk)}\n\n"

    async def events(self) -> AsyncGenerator[str, None]:
        yield self.event({"role": "assistant", "content": ""})
        async with aclosing(self.pieces()) as pieces:
            async for text in pieces:
                yield self.event({"content": text})
        yield self.event({}, self.finish_reason)
        yield "data: [DONE]\n\n"

    async def whole(self) -> dict[str, Any]:
        message = {"role": "assistant", "content": "".join([text async for text in self.pieces()])}
        return {
            **self.head,
            "object": "chat.completion",
            "choices": [{"index": 0, "message": message, "finish_reason": self.finish_reason}],
            "usage": {
                "prompt_tokens": len(self.prompt),
                "completion_tokens": self.token_count,
                "total_tokens": len(self.prompt) + self.token_count,
            },
        }


@app.get("/health")
async def health() -> dict[str, str]:
    return {"model": MODEL}


@app.post("/v1/chat/completions")
async def complete(chat: Chat, request: Request) -> Response:
    messages = [message.model_dump() for message in chat.messages]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    if len(prompt) > MAX_PROMPT_TOKENS:
        raise HTTPException(400, f"messages: {len(prompt)} tokens, of at most {MAX_PROMPT_TOKENS}")
    reply = Reply(chat, prompt, request)
    if chat.stream:
        return StreamingResponse(reply.events(), media_type="text/event-stream")
    return JSONResponse(await reply.whole())


@app.exception_handler(HTTPException)
async def refuse(request: Request, error: HTTPException) -> Response:
    body = {"error": {"message": error.detail, "type": "invalid_request_error"}}
    return JSONResponse(body, error.status_code, error.headers)


@app.exception_handler(RequestValidationError)
async def refuse_body(request: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        message = f"the body is not JSON: {first['ctx']['error']}"
    elif len(first["loc"]) == 1:
        message = "send a JSON object, with the header Content-Type: application/json"
    else:
        message = f"{'.'.join(map(str, first['loc'][1:]))}: {first['msg']}"
    return await refuse(request, HTTPException(400, message))


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=PORT)
