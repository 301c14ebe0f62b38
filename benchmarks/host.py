"""Measure host-side throughput with a model that costs almost nothing.

    python benchmarks/host.py DIRECTORY [gqa|images|server]...

Each figure is the best of three rounds in a warm process with empty caches. For `server`, HOPSCOPE_OTHER may name the
`src` directory of another release, which is then timed too.
"""

import asyncio
import base64
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import aiohttp
import dspy
from common import AOKVQA, COCO_IMAGES, GQA, IMAGE_SIZE, build_config, create_output_directory, read_json
from dspy.lm15 import Message, Response, Usage
from PIL import Image

import hopscope

ROUND_COUNT = 3
HTTP_CONCURRENCY = 64
WARM_UP_IMAGE = next(COCO_IMAGES.iterdir())
QUESTIONS = [record["question"] for record in read_json(GQA.questions).values()]


def measure_evaluation_rate(data, config, program="direct"):
    """Return the questions a second of one `evaluate` call."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        os.environ["HOPSCOPE_CACHE"] = directory
        with hopscope.using(config):  # keeps the engine and its model loaded between the two calls
            hopscope.ask(WARM_UP_IMAGE, "Warm?", program, config)
            start_time = time.perf_counter()
            summary = hopscope.evaluate(
                data.questions, images=data.images, program=program, config=config, out=Path(directory, "run")
            )
            seconds = time.perf_counter() - start_time
    assert summary["errors"] == 0
    return summary["n"] / seconds


def measure_best_rate(measure_rate):
    return max(measure_rate() for _ in range(ROUND_COUNT))


class InstantEngine:
    def complete(self, request):
        message = Message.assistant("<answer>yes</answer>")
        return Response(id=None, model=request.model, message=message, finish_reason="stop", usage=Usage())


def measure_bare_dspy_rate():
    predict = dspy.Predict("question -> answer")
    with dspy.context(lm=dspy.LM("instant/instant", engine=InstantEngine(), cache=False)):
        start_time = time.perf_counter()
        for question in QUESTIONS:
            predict(question=question)
        return len(QUESTIONS) / (time.perf_counter() - start_time)


def measure_tiny_model_rate(output_directory, data):
    from random_models import build_short_direct, build_tiny_llava, save_random_model

    model_directory = output_directory / "tiny-model"
    if not model_directory.exists():
        save_random_model(*build_tiny_llava(QUESTIONS), model_directory)
    config = build_config(f"vlm.model={model_directory}", "vlm.dtype=float32")
    return measure_best_rate(lambda: measure_evaluation_rate(data, config, build_short_direct()))


def benchmark_gqa(output_directory):
    rate = measure_tiny_model_rate(output_directory, GQA)
    dspy_rate = measure_best_rate(measure_bare_dspy_rate)
    print(f"tiny model, GQA direct: {rate:.0f} a second; bare DSPy {dspy_rate:.0f}; 1/{dspy_rate / rate:.1f}")


def benchmark_images(output_directory):
    """Compare A-OKVQA, which has one question an image, with image preprocessing alone."""
    import transformers

    rate = measure_tiny_model_rate(output_directory, AOKVQA)
    processor = transformers.AutoImageProcessor.from_pretrained(output_directory / "tiny-model")

    def preprocess_image(file):
        image = Image.open(file).convert("RGB")
        image.thumbnail((IMAGE_SIZE, IMAGE_SIZE))
        processor(image, return_tensors="pt")

    def measure_preprocessing_rate():
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            start_time = time.perf_counter()
            image_count = len(list(pool.map(preprocess_image, AOKVQA.images.iterdir())))
            return image_count / (time.perf_counter() - start_time)

    limit = measure_best_rate(measure_preprocessing_rate)
    print(f"tiny model, one question an image: {rate:.0f} a second; preprocessing {limit:.0f}; {rate / limit:.0%}")


async def measure_bare_http_rate(url):
    """Post each question's photograph, with a body that is already serialized."""
    image_ids = [record["imageId"] for record in read_json(GQA.questions).values()]
    bodies = {name: base64.b64encode((GQA.images / f"{name}.jpg").read_bytes()) for name in set(image_ids)}
    pending_ids = iter(image_ids)

    async def send_requests():
        for image_id in pending_ids:
            async with session.post(f"{url}/chat/completions", data=bodies[image_id]) as response:
                await response.json()

    async with aiohttp.ClientSession() as session:
        start_time = time.perf_counter()
        await asyncio.gather(*(send_requests() for _ in range(HTTP_CONCURRENCY)))
        return len(image_ids) / (time.perf_counter() - start_time)


def benchmark_server(output_directory):
    with subprocess.Popen([sys.executable, __file__, "--serve"], stdout=subprocess.PIPE, text=True) as server:
        try:
            client_command = [sys.executable, __file__, "--client", server.stdout.readline().strip()]
            rate = float(subprocess.check_output(client_command))
            print(f"instant server, GQA direct: {rate:.0f} a second")
            http_rate = measure_best_rate(lambda: asyncio.run(measure_bare_http_rate(client_command[-1])))
            dspy_rate = measure_best_rate(measure_bare_dspy_rate)
            limit = 1 / (1 / http_rate + 1 / dspy_rate)
            print(f"bare aiohttp {http_rate:.0f}; bare DSPy {dspy_rate:.0f}; both in one process {limit:.0f}")
            other_source = os.environ.get("HOPSCOPE_OTHER")
            if other_source:
                environment = os.environ | {"PYTHONPATH": other_source}
                other_rate = float(subprocess.check_output(client_command, env=environment))
                print(f"{other_source}: {other_rate:.0f} a second; this release is {rate / other_rate:.1f}x as fast")
        finally:
            server.kill()


def build_response_body(request_body):
    """Answer a capability probe, which asks for the text `zq7`, or a question."""
    is_probe = len(request_body) < 5000 and b"zq7" in request_body
    text = "zq7" if is_probe else "Yes."
    token = {"token": text, "logprob": -0.1}
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop", "index": 0}
    choice["logprobs"] = {"content": [token | {"top_logprobs": [token]}]}
    usage = {"prompt_tokens": 300, "completion_tokens": 2, "total_tokens": 302}
    return json.dumps({"id": "1", "model": "instant", "choices": [choice], "usage": usage}).encode()


async def handle_connection(reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            headers = await reader.readuntil(b"\r\n\r\n")
            content_length = int(headers.lower().partition(b"content-length:")[2].split()[0])
            body = build_response_body(await reader.readexactly(content_length))
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n")
            writer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))


async def run_instant_server():
    """Serve chat completions without delay, and print the URL."""
    server = await asyncio.start_server(handle_connection, "127.0.0.1", 0, limit=2**22, backlog=1024)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await server.serve_forever()


def run_client(url):
    config = hopscope.load_config(None, ["vlm.backend=vllm", f"vlm.url={url}", "vlm.model=instant"])
    print(measure_best_rate(lambda: measure_evaluation_rate(GQA, config)))


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        asyncio.run(run_instant_server())
    elif sys.argv[1] == "--client":
        run_client(sys.argv[2])
    else:
        benchmarks = {"gqa": benchmark_gqa, "images": benchmark_images, "server": benchmark_server}
        for name in sys.argv[2:] or benchmarks:
            benchmarks[name](create_output_directory())
