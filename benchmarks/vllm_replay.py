"""Record the requests that the local engine serves, and replay them to a vLLM server under its best conditions.

The server gets each distinct request once, all of them at once, sorted so that shared prefixes are adjacent. So it does
not wait for the call on which a later one depends. It has no grammar to enforce, and generates as many tokens as the
local engine did. Request bodies are built before the clock starts, and an image has a `uuid`, which saves hashing it.
"""

import base64
import json
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

from hopscope.backends.engine.local_engine import LocalEngine
from hopscope.backends.generation import Completion, GenerationRequest

CONCURRENCY = 128  # the default of `--max-num-seqs` on a CPU
TIMEOUT_SECONDS = 3600


class RecordedCall(NamedTuple):
    request: GenerationRequest
    completion: Completion


class ReplayServer(NamedTuple):
    url: str
    api_key: str
    model: str


class ReplayResult(NamedTuple):
    seconds: float
    equal_text_fraction: float


@contextmanager
def record_engine_calls():
    """Yield a list that receives each distinct call that misses the response cache."""
    calls = []
    seen_turns = set()
    generate = LocalEngine.generate

    def generate_and_record(engine, request):
        completion = generate(engine, request)
        if request.turns not in seen_turns:
            seen_turns.add(request.turns)
            calls.append(RecordedCall(request, completion))
        return completion

    with patch.object(LocalEngine, "generate", generate_and_record):
        yield calls


def replay_calls(server, calls, processor_options):
    """Send `calls` to `server`, and report any prompt that has another number of tokens there."""
    calls = sorted(calls, key=lambda call: repr(call.request.turns))
    bodies = [json.dumps(build_body(server.model, call, processor_options)).encode() for call in calls]
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {server.api_key}"}

    def post_body(body):
        request = urllib.request.Request(f"{server.url}/chat/completions", body, headers)
        with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response)

    start_time = time.perf_counter()
    with ThreadPoolExecutor(CONCURRENCY) as pool:
        responses = list(pool.map(post_body, bodies))
    seconds = time.perf_counter() - start_time
    equal_count = 0
    token_differences = []
    for (_, completion), response in zip(calls, responses, strict=True):
        token_differences.append(response["usage"]["prompt_tokens"] - completion.prompt_tokens)
        equal_count += response["choices"][0]["message"]["content"].strip() == completion.text.strip()
    if any(token_differences):
        print(f"The prompts differ. vLLM's extra tokens, with their counts: {Counter(token_differences)}", flush=True)
    return ReplayResult(seconds, equal_count / len(calls))


def build_body(model, call, processor_options):
    request, completion = call
    body = {
        "model": model,
        "messages": [{"role": role, "content": list(map(build_part, parts))} for role, parts in request.turns],
        "temperature": 0,
        "max_tokens": completion.completion_tokens,
        "ignore_eos": True,
    }
    if request.prefill:
        body |= {"continue_final_message": True, "add_generation_prompt": False}
    if request.images and processor_options:
        body["mm_processor_kwargs"] = processor_options
    return body


def build_part(part):
    if isinstance(part, str):
        return {"type": "text", "text": part}
    url = f"data:image/jpeg;base64,{base64.b64encode(part.read_bytes()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}, "uuid": part.digest}
