"""Chat completion servers on loopback: a launcher for real ones, and a fake one whose failures a test scripts."""

import json
import os
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
from support import wait_until

PROBE_TEXT = "zq7"  # what the client's constraint probe forces


@contextmanager
def run_server(command, log_file, environment=None):
    """Start a server process, and yield its URL once it is healthy.

    With `environment`, the server reads its address from a variable that contains `{address}`, and not from options.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    address_options = [] if environment else ["--host", "127.0.0.1", "--port", str(port)]
    variables = {name: value.format(address=f"127.0.0.1:{port}") for name, value in (environment or {}).items()}
    health_url = f"http://127.0.0.1:{port}/{'' if environment else 'health'}"
    options = {"env": os.environ | variables, "start_new_session": True}
    with (
        log_file.open("w") as log,
        subprocess.Popen([*command, *address_options], stdout=log, stderr=log, **options) as process,
    ):

        def is_healthy():
            assert process.poll() is None, log_file.read_text()
            try:
                return httpx2.get(health_url).is_success
            except httpx2.HTTPError:
                return False

        try:
            wait_until(is_healthy, timeout=120)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            os.killpg(process.pid, signal.SIGKILL)  # includes the workers that it started


def build_llama_command(directory, size, slot_count):
    files = ["--model", directory / f"{size}.gguf", "--mmproj", directory / f"{size}-vision.gguf"]
    limits = ["--parallel", str(slot_count), "--ctx-size", str(2048 * slot_count)]
    # conda-forge's own kernels use only SSE3, so the image encoder's matrix products go to BLAS.
    executable = ["env", "MTMD_BACKEND_DEVICE=BLAS", directory / "server/bin/llama-server", "--flash-attn", "off"]
    return [*executable, *files, *limits]


def build_response(text, finish_reason="stop", tokens=None):
    """Build a chat completion. Each item of `tokens` maps alternatives to log-probabilities, the chosen one first."""
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
    if tokens:
        steps = [[{"token": token, "logprob": logprob} for token, logprob in step.items()] for step in tokens]
        choice["logprobs"] = {"content": [step[0] | {"top_logprobs": step} for step in steps]}
    usage = {"prompt_tokens": 100, "completion_tokens": 2, "total_tokens": 102}
    return {"id": "1", "object": "chat.completion", "created": 1, "model": "fake", "choices": [choice], "usage": usage}


def build_error(status, message, headers=None, **fields):
    return status, {"error": {"message": message, **fields}}, headers or {}


def get_question(body):
    """Return the first line of text in a request with an image, or None for a request without one, such as a probe."""
    content = next(message["content"] for message in body["messages"] if message["role"] == "user")
    if isinstance(content, str):
        return None
    return next(part["text"] for part in content if part["type"] == "text").partition("\n")[0]


def format_sent_turns(body):
    """Return the messages of a request body as [role, text] pairs, with `[image]` for each image."""
    turns = []
    for message in body["messages"]:
        parts = [{"text": message["content"]}] if isinstance(message["content"], str) else message["content"]
        turns.append([message["role"], "".join(part.get("text", "[image]") for part in parts)])
    return turns


class FakeServer(ThreadingHTTPServer):
    """A server on a free port, which stops at the end of its `with` block.

    Attributes:
        answer: A function from the body of a request with an image to a response, or to (status, response, headers).
        supported_fields: The request fields that take effect in probes.
        requests: The bodies that were passed to `answer`.
        is_down: Whether it closes connections without a response.
        api_key: The key that it requires, if any.
        authorization_headers: The distinct headers that it received.
        model: Overrides the model name in responses.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), FakeRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer = lambda body: build_response("Cat.")
        self.supported_fields = {"structured_outputs", "logprobs"}
        self.requests = []
        self.is_down = False
        self.api_key = None
        self.authorization_headers = set()
        self.model = None
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        super().__exit__(*exception)

    def handle_error(self, request, client_address):
        """Ignore the broken pipe of a client that timed out."""

    def handle_body(self, body, authorization):
        self.authorization_headers.add(authorization)
        if self.api_key and authorization != f"Bearer {self.api_key}":
            return build_error(401, f"Incorrect key: {authorization}")
        if get_question(body):
            self.requests.append(body)
            return self.answer(body)
        used_fields = self.supported_fields & body.keys()
        text = "Hello"
        if "response_format" in used_fields:
            text = json.dumps({"answer": PROBE_TEXT})
        elif used_fields & {"structured_outputs", "grammar"}:
            text = PROBE_TEXT
        return build_response(text, tokens=[{text: -0.1}] if "logprobs" in used_fields else None)


class FakeRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.is_down:
            return
        result = self.server.handle_body(body, self.headers.get("Authorization"))
        status, response, headers = result if isinstance(result, tuple) else (200, result, {})
        if self.server.model:
            response = response | {"model": self.server.model}
        content = json.dumps(response).encode()
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json", "Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


def list_server_overrides(server, *overrides):
    """Return the config overrides that make `server` the VLM's vLLM back end, followed by `overrides`."""
    return ["vlm.backend=vllm", "vlm.model=fake", f"vlm.url={server.url}", "vlm.retries=2", *overrides]
