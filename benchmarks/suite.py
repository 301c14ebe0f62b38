"""Compare the time of `hopscope run` with the time of its model calls alone.

    python benchmarks/suite.py DIRECTORY

The suite has 3 data sets, 4 programs and 3 mock servers. Its time is the whole command's, start-up included. The
reference is a plain client that replays the same requests at the same concurrency, and neither prepares nor stores
anything. A suite uses one server at a time, so the reference is the sum of the three servers' times.
"""

import asyncio
import json
import random
import threading
import time

import aiohttp
from aiohttp import web
from common import AOKVQA, GQA, POPE, build_direct, create_output_directory, measure_command, read_json

import hopscope

QUESTION_COUNT = 100
CONCURRENCY = 16  # the default for an API
LATENCY_SECONDS = (0.3, 0.9)  # uniformly distributed
PROBE_TEXT = "zq7"
INSTRUCTIONS = {"short": "Answer briefly.", "careful": "Look closely, then answer.", "word": "Give one word."}


class MockServer:
    """A chat completions server on a free port, which keeps the bodies of the requests that have an image."""

    def __init__(self, seed):
        self.bodies = []
        self.request_count = 0
        self.url = None
        self._rng = random.Random(seed)

    async def start_listening(self):
        app = web.Application(client_max_size=2**25)
        app.router.add_post("/v1/chat/completions", self._handle_request)
        runner = web.AppRunner(app)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"

    async def _handle_request(self, request):
        body = await request.read()
        self.request_count += 1
        has_image = b'"image_url"' in body
        if has_image:
            self.bodies.append(body)
        await asyncio.sleep(self._rng.uniform(*LATENCY_SECONDS))
        text = self._rng.choice(["yes", "no"]) if has_image else PROBE_TEXT
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 500, "completion_tokens": 2}
        return web.json_response({"model": "mock", "choices": [choice], "usage": usage})


def write_suite(directory, servers):
    lines = ["[programs]", 'direct = "direct"']
    for name, instruction in INSTRUCTIONS.items():
        hopscope.save_program(build_direct(instruction), directory / f"{name}.json")
        lines.append(f'{name} = "{name}.json"')
    for name, data in {"gqa": GQA, "aokvqa": AOKVQA, "pope": POPE}.items():
        lines += [f"[data.{name}]", f"limit = {QUESTION_COUNT}"]
        lines += [f"path = {json.dumps(str(data.questions))}", f"images = {json.dumps(str(data.images))}"]
    for index, server in enumerate(servers):
        lines += [f"[backends.server{index}.vlm]", 'backend = "vllm"', 'model = "mock"', f'url = "{server.url}"']
        lines.append(f"concurrency = {CONCURRENCY}")
    lines += ["[[gates]]", "min_accuracy = 0", "[[gates]]", 'no_worse_than = {program = "direct"}']
    file = directory / "suite.toml"
    file.write_text("\n".join(lines))
    return file


async def measure_replay(url, bodies):
    """Send the requests, and return the seconds that they took."""
    start_time = time.perf_counter()
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as session:
        pending_bodies = iter(bodies)

        async def send_requests():
            for body in pending_bodies:
                async with session.post(f"{url}/chat/completions", data=body) as response:
                    await response.read()

        await asyncio.gather(*(send_requests() for _ in range(CONCURRENCY)))
    return time.perf_counter() - start_time


async def measure_replays(servers):
    return sum(await asyncio.gather(*(measure_replay(server.url, list(server.bodies)) for server in servers)))


def main():
    directory = create_output_directory(exist_ok=False)
    loop = asyncio.new_event_loop()
    servers = [MockServer(seed) for seed in range(3)]
    for server in servers:
        loop.run_until_complete(server.start_listening())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    arguments = ("run", write_suite(directory, servers), "--out", directory / "out")
    suite_seconds = measure_command(*arguments, cache_directory=directory / "cache").seconds
    rows = read_json(directory / "out/suite.json")["rows"]
    call_count = sum(row["summary"]["usage"]["calls"] for row in rows)
    probe_count = sum(server.request_count for server in servers) - call_count
    print(f"Suite: {len(rows)} runs, {call_count} calls and {probe_count} probes in {suite_seconds:.1f} s", flush=True)
    replayed_count = sum(len(server.bodies) for server in servers)
    replay_seconds = asyncio.run(measure_replays(servers))
    print(f"Replay: {replayed_count} calls in {replay_seconds:.1f} s. Ratio: {suite_seconds / replay_seconds:.3f}")


if __name__ == "__main__":
    main()
