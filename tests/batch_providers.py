"""Stand-ins for the batch APIs, after the types of OpenAI's Python SDK and Anthropic's API reference."""

import json
import re
from email import message_from_bytes

from providers import AnthropicProvider, OpenAiReasoningProvider
from servers import FakeRequestHandler, build_error


class BatchRequestHandler(FakeRequestHandler):
    def do_POST(self):
        if not self.path.endswith(("/files", "/batches")):
            return super().do_POST()
        content = self.rfile.read(int(self.headers["Content-Length"]))
        return self.send_result(self.server.handle_post(self.path, content, self.headers))

    def do_GET(self):
        self.send_result(self.server.handle_get(self.path))

    def send_result(self, result):
        status, response, _ = result if isinstance(result, tuple) else (200, result, {})
        content = (
            "\n".join(map(json.dumps, response)) if isinstance(response, list) else json.dumps(response)
        ).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)


class BatchProvider:
    """Keeps each batch's results, in reverse order, and reports them unless `is_processing` is set."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = BatchRequestHandler
        self.batches = {}
        self.files = {}
        self.poll_count = 0
        self.is_processing = False
        self.expiring_request_count = 0

    def create_batch(self, requests):
        request_ids = [request["custom_id"] for request in requests]
        if len(set(request_ids)) < len(requests) or not all(re.fullmatch(r"[\w-]{1,64}", id_) for id_ in request_ids):
            return build_error(400, "custom_id must be unique, and have 1 to 64 characters")
        batch_id = f"batch_{len(self.batches)}"
        self.batches[batch_id] = []
        for request in reversed(requests):
            self.expiring_request_count -= 1
            result = self.build_result(request, is_expired=self.expiring_request_count >= 0)
            self.batches[batch_id].append({"custom_id": request["custom_id"], **result})
        return {"id": batch_id}


class OpenAiBatchProvider(BatchProvider, OpenAiReasoningProvider):
    def handle_post(self, path, content, headers):
        if path == "/v1/files":
            form = message_from_bytes(f"Content-Type: {headers['Content-Type']}\n\n".encode() + content).get_payload()
            fields = {part.get_param("name", header="Content-Disposition"): part.get_payload() for part in form}
            if fields["purpose"] != "batch":
                return build_error(400, "purpose must be batch")
            file_id = f"file-{len(self.files)}"
            self.files[file_id] = [json.loads(line) for line in fields["file"].splitlines()]
            return {"id": file_id, "object": "file"}
        body = json.loads(content)
        requests = self.files[body["input_file_id"]]
        if body["completion_window"] != "24h" or {request["url"] for request in requests} != {body["endpoint"]}:
            return build_error(400, "invalid completion_window or endpoint")
        return self.create_batch(requests)

    def build_result(self, request, is_expired):
        if is_expired:
            return {"response": None, "error": {"code": "batch_expired", "message": "The window expired."}}
        result = self.respond(request["body"])
        status, body, _ = result if isinstance(result, tuple) else (200, result, {})
        return {"response": {"status_code": status, "request_id": "req_1", "body": body}, "error": None}

    def handle_get(self, path):
        _, _, resource, name, *_ = path.split("/")
        if resource == "files":
            kind, batch_id = name.split("-")
            return [row for row in self.batches[batch_id] if bool(row["error"]) == (kind == "errors")]
        self.poll_count += 1
        if self.is_processing:
            return {"id": name, "status": "in_progress", "output_file_id": None, "error_file_id": None}
        return {"id": name, "status": "completed", "output_file_id": f"out-{name}", "error_file_id": f"errors-{name}"}


class AnthropicBatchProvider(BatchProvider, AnthropicProvider):
    def handle_post(self, path, content, headers):
        if path != "/v1/messages/batches" or not headers["anthropic-version"] or not headers["x-api-key"]:
            return build_error(400, "invalid path or headers")
        return self.create_batch(json.loads(content)["requests"])

    def build_result(self, request, is_expired):
        if is_expired:
            return {"result": {"type": "expired"}}
        result = self.respond(request["params"])
        if isinstance(result, tuple):
            return {"result": {"type": "errored", "error": {"type": "error", **result[1]}}}
        return {"result": {"type": "succeeded", "message": result}}

    def handle_get(self, path):
        batch_id, _, suffix = path.removeprefix("/v1/messages/batches/").partition("/")
        if suffix == "results":
            return self.batches[batch_id]
        self.poll_count += 1
        return {"id": batch_id, "processing_status": "in_progress" if self.is_processing else "ended"}
