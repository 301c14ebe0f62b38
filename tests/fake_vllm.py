"""A fake `vllm` executable. It appends its process ids and arguments to the file in FAKE_VLLM_RECORDS, and serves.

Like the real one, it has a worker process, requires VLLM_API_KEY, and rejects untrusted processor options.
"""

import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path


def write_record(**fields):
    with Path(os.environ["FAKE_VLLM_RECORDS"]).open("a") as file:
        file.write(json.dumps(fields) + "\n")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_json(200, {})

    def do_POST(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        body = json.loads(content)
        write_record(body=body)
        if b"Crash" in content:
            print("(VllmWorker-0 pid=1) ERROR 01-09 10:00:00 [core.py:1] RuntimeError: out of memory", flush=True)
            os._exit(1)
        if self.headers["Authorization"] != f"Bearer {os.environ['VLLM_API_KEY']}":
            self.send_json(401, {"error": "Unauthorized"})
        elif "mm_processor_kwargs" in body and "--trust-request-mm-kwargs" not in sys.argv:
            self.send_json(400, {"error": {"message": "mm_processor_kwargs is not trusted"}})
        else:
            text = "zq7" if len(content) < 2000 and b"zq7" in content else "Cat"
            self.send_json(200, {"model": body["model"], "choices": [{"message": {"content": text}}]})

    def send_json(self, status, value):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


if __name__ == "__main__":
    worker = subprocess.Popen(["sleep", "60"])
    write_record(pids=[os.getpid(), worker.pid], arguments=sys.argv[1:], gpus=os.environ.get("CUDA_VISIBLE_DEVICES"))
    if "--unknown" in sys.argv:
        sys.exit("vllm: error: unrecognized arguments: --unknown")
    HTTPServer((sys.argv[-3], int(sys.argv[-1])), Handler).serve_forever()
