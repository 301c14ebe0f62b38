"""The workbench's FastAPI application: its HTTP routes, and the middleware that authenticates each request."""

import secrets
import threading
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import Body, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from hopscope.data.image_loader import LazyImage
from hopscope.errors import HopscopeError, find_hopscope_cause, format_error
from hopscope.redaction import redact_secrets
from hopscope.ui.bundler import dump_strict_json, render_page
from hopscope.ui.report.html import MAX_THUMBNAIL_EDGE, encode_thumbnail
from hopscope.ui.workbench.draft_store import Draft
from hopscope.ui.workbench.program_editor import ProgramEdit
from hopscope.ui.workbench.service import WorkbenchService
from hopscope.ui.workbench.single_question import ask_image, ask_sample, build_demo
from hopscope.ui.workbench.view import WorkbenchView

MAX_REQUEST_BYTES = 32 * 2**20
_LOOPBACK_HOSTS = ("127.0.0.1", "localhost")
_SECURITY_HEADERS = {
    "Referrer-Policy": "no-referrer",  # the URL contains the token
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class ProgramRequest(BaseModel):
    """The editor's program, and the name of the back end to run it on."""

    program: ProgramEdit
    backend: str


class TrialRequest(ProgramRequest):
    """The arguments of `WorkbenchService.start_trial`."""

    ids: list[str]
    by_result: bool = False


class OptimizationRequest(TrialRequest):
    """The arguments of `WorkbenchService.start_optimization`."""

    minutes: float = Field(gt=0, le=24 * 60)


class SampleRequest(ProgramRequest):
    """A question of the data set."""

    id: str


class DemoRequest(SampleRequest):
    """The question and the predictor of a new demo."""

    predictor: str


class ImageRequest(ProgramRequest):
    """A question about an uploaded image."""

    image_id: str
    text: str


def create_app(service: WorkbenchService, token: str, hint: str | None) -> FastAPI:
    """Create the application.

    Args:
        service: Performs the page's actions.
        token: The secret that every request must carry as its `token` query parameter.
        hint: A first edit that the page suggests.

    Returns:
        The ASGI application.
    """
    app = FastAPI(openapi_url=None)
    _add_middleware(app, token)
    _add_view_routes(app, service, WorkbenchView(service, hint))
    _add_editor_routes(app, service)
    _add_trial_routes(app, service)
    return app


def _add_middleware(app: FastAPI, token: str) -> None:
    @app.middleware("http")
    async def handle_request(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        try:
            response = _validate_request(request, token) or await call_next(request)
        except Exception as error:
            response = _convert_exception(error)
        response.headers.update(_SECURITY_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.exception_handler(RequestValidationError)
    def handle_validation_error(_: Request, error: RequestValidationError) -> Response:
        messages = [f"{detail['loc'][-1]}: {detail['msg']}" for detail in error.errors()]
        return _build_error_response(400, "; ".join(messages))


def _add_view_routes(app: FastAPI, service: WorkbenchService, view: WorkbenchView) -> None:
    view_lock = threading.Lock()

    @app.get("/")
    def get_page() -> Response:
        return HTMLResponse(render_page("workbench", view.build_initial_state()))

    @app.get("/images/{image_id}")
    def get_image(image_id: str) -> Response:
        content = encode_thumbnail(LazyImage.from_path(service.images.get_file(image_id)), MAX_THUMBNAIL_EDGE)
        return Response(content, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=600"})

    @app.get("/api/state")
    def get_state(run: str = "", against: str = "") -> Response:
        with view_lock:
            return _build_json_response(view.build_polled_state(run, against))

    @app.get("/api/results")
    def get_results(trial: str, since: Annotated[int, Query(ge=0)] = 0) -> Response:
        return _build_json_response(view.list_results(trial, since))

    @app.get("/api/revisions")
    def get_revisions() -> Response:
        return _build_json_response({"draft": service.drafts.revision, "jobCount": service.job_runner.job_count})


def _add_editor_routes(app: FastAPI, service: WorkbenchService) -> None:
    get_config = service.backends.get_config

    @app.get("/api/draft")
    def get_draft() -> Response:
        return _build_json_response(service.drafts.build_view())

    @app.post("/api/draft")
    def update_draft(draft: Draft) -> Response:
        return _build_json_response({"isStored": service.drafts.update(draft)})

    @app.post("/api/restore")
    def restore_draft(trial: Annotated[str | None, Body(embed=True)] = None) -> None:
        service.drafts.restore(trial)

    @app.post("/api/demos")
    def create_demo(body: DemoRequest) -> Response:
        demo = build_demo(service, body.program, get_config(body.backend), body.id, body.predictor)
        return _build_json_response(demo)

    @app.post("/api/ask-sample")
    def answer_sample(body: SampleRequest) -> Response:
        return _build_json_response(ask_sample(service, body.program, get_config(body.backend), body.id))

    @app.post("/api/ask-image")
    def answer_image(body: ImageRequest) -> Response:
        answer = ask_image(service, body.program, get_config(body.backend), body.image_id, body.text)
        return _build_json_response(answer)

    @app.post("/api/images")
    def upload_image(content: Annotated[bytes, Body(media_type="application/octet-stream")]) -> Response:
        return _build_json_response({"imageId": service.images.register_copy(content)})


def _add_trial_routes(app: FastAPI, service: WorkbenchService) -> None:
    @app.post("/api/trials")
    def start_trial(body: TrialRequest) -> Response:
        trial = service.start_trial(body.program, body.backend, body.ids, body.by_result)
        return _build_json_response({"trial": trial})

    @app.post("/api/optimize")
    def start_optimization(body: OptimizationRequest) -> None:
        service.start_optimization(body.program, body.backend, body.ids, body.by_result, body.minutes)

    @app.post("/api/resume")
    def resume_trial(trial: Annotated[str, Body(embed=True)]) -> None:
        service.resume_trial(trial)

    @app.post("/api/diagnose")
    def start_diagnosis(trial: Annotated[str, Body(embed=True)]) -> None:
        service.start_diagnosis(trial)

    @app.post("/api/holdout")
    def start_holdout_evaluation(trial: Annotated[str, Body()], against: Annotated[str, Body()]) -> None:
        service.start_holdout_evaluation(against, trial)

    @app.post("/api/stop")
    def stop_job() -> None:
        service.job_runner.stop()

    @app.post("/api/save")
    def save_trial(trial: Annotated[str, Body()], name: Annotated[str, Body()]) -> Response:
        return _build_json_response(service.save_trial(trial, name))


def _validate_request(request: Request, token: str) -> Response | None:
    """Return an error response, or None if the request may proceed.

    The Host and Origin checks prevent DNS rebinding and cross-site requests. Any port is accepted, for SSH tunnels.
    """
    host = request.headers.get("host", "")
    if host.partition(":")[0] not in _LOOPBACK_HOSTS or request.headers.get("origin") not in (None, f"http://{host}"):
        return _build_error_response(403, "The workbench accepts only same-origin requests on loopback.")
    if not secrets.compare_digest(request.query_params.get("token", "").encode(), token.encode()):
        return _build_error_response(403, "Invalid token. Open the URL that the workbench printed at its last start.")
    if "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
        return _build_error_response(413, f"Content-Length is required, and at most {MAX_REQUEST_BYTES >> 20} MB.")
    return None


def _convert_exception(error: Exception) -> Response:
    cause = find_hopscope_cause(error)
    if isinstance(cause, HopscopeError):
        return _build_error_response(400, str(cause))
    return _build_error_response(500, format_error(cause))


def _build_json_response(value: Any, status_code: int = 200) -> Response:
    return Response(dump_strict_json(value), status_code, media_type="application/json")


def _build_error_response(status_code: int, message: str) -> Response:
    return _build_json_response({"error": redact_secrets(message)}, status_code)
