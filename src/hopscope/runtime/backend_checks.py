"""Check that a config's back ends respond, and that they have the capabilities that a program needs."""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypedDict

import dspy

from hopscope.backends.adapter import get_engine
from hopscope.backends.base import LOGPROBS, Engine
from hopscope.backends.client.image_tokens import describe_image_tokens
from hopscope.backends.generation import ChatTurn, GenerationRequest
from hopscope.backends.models import clear_server_capabilities, get_shared_engine, unload_models
from hopscope.backends.prompt_formatter import get_formatter
from hopscope.config import Config, ModelSettings
from hopscope.data.image_loader import create_probe_image
from hopscope.errors import HopscopeError, ModelError
from hopscope.grounding.configured import ConfiguredGrounder
from hopscope.predict.image_similarity import get_embedding_provider
from hopscope.predict.predictor import Predictor
from hopscope.predict.reranked_program import RerankedProgram
from hopscope.runtime.program_registry import get_program_name
from hopscope.runtime.program_spec import get_predictors
from hopscope.runtime.session import describe_models, get_current_config
from hopscope.runtime.trained_models import get_generator_ablation
from hopscope.runtime.workers import open_workers


class CheckResult(TypedDict):
    """The check of one back end. `detail` is its description if `ok`, and otherwise the error."""

    role: str
    ok: bool
    seconds: float
    detail: str


class CheckReport(TypedDict):
    """The resolved config as JSON values, and the check of each back end."""

    config: dict[str, Any]
    checks: list[CheckResult]


class BackendDescription(TypedDict):
    """The part of a run's identity that describes each role's model, whether any guide applies, and the grounder."""

    models: dict[str, Any]
    guide: Literal["on", "off"]
    grounder: dict[str, Any] | None


def check(config: Config | None = None) -> CheckReport:
    """Send one request to each model and to the grounder.

    Args:
        config: The config to check, or None for the current one. With Ray, the workers run the checks.

    Returns:
        The resolved `config` and the `checks`. A back end that fails is reported there, and raises no exception.
    """
    config = config or get_current_config()
    resolved_config = config.model_copy(update=config.get_models()).model_dump(mode="json")
    if config.ray is None:
        return CheckReport(config=resolved_config, checks=_check_backends(config))
    worker_checks: list[CheckResult] = []

    def check_workers() -> str:
        with open_workers(config) as workers:
            worker_checks.extend(workers.broadcast(lambda: _check_backends(get_current_config())))
        return "a worker answered"

    ray_check = _run_check("ray", check_workers)
    return CheckReport(config=resolved_config, checks=[ray_check, *worker_checks])


def validate_capabilities(module: dspy.Module) -> None:
    """Check that the current config's engines support what a program's signatures require.

    Args:
        module: The program.

    Raises:
        ModelError: An engine lacks a capability, or the reranker was fitted with another image encoder.
    """
    if isinstance(module, RerankedProgram) and module.reranker.image_index:
        module.reranker.image_index.validate_encoder()
    capabilities_by_engine: dict[Engine, set[str]] = defaultdict(set)
    for predictor in get_predictors(module).values():
        lm = predictor.resolve_lm() if isinstance(predictor, Predictor) else predictor.lm or dspy.settings.lm
        engine = get_engine(lm)
        if engine:
            capabilities_by_engine[engine] |= get_formatter(predictor.signature).required_capabilities
            if isinstance(module, RerankedProgram) and "answer" in predictor.signature.output_fields:
                engine.require_capabilities({LOGPROBS}, f"the answer reranker of {get_program_name(module)}")
    for engine, capabilities in capabilities_by_engine.items():
        engine.require_capabilities(capabilities, f"the program {get_program_name(module)}")


def describe_backends(*modules: dspy.Module | None, grounds: bool = False) -> BackendDescription:
    """Validate the current back ends for a run's programs, and describe them.

    Args:
        modules: The programs of the run. None is ignored.
        grounds: Whether the run uses the grounder.

    Returns:
        The description that the run stores.

    Raises:
        ModelError: An engine lacks a capability.
    """
    programs = [module for module in modules if module is not None]
    for program in programs:
        validate_capabilities(program)
    models = describe_models(get_current_config())
    if any(map(_retrieves_by_image, programs)):
        models["image_encoder"] = {"revision": get_embedding_provider().get_revision()}
    return BackendDescription(
        models=models,
        guide="on" if any(map(_has_active_guide, programs)) else "off",
        grounder=dspy.settings.grounder.get_identity() if grounds else None,
    )


def _retrieves_by_image(module: dspy.Module) -> bool:
    pools = [predictor.nearest for predictor in get_predictors(module).values() if isinstance(predictor, Predictor)]
    return any(pool and pool.count and pool.kind != "text" for pool in pools)


def _has_active_guide(module: dspy.Module) -> bool:
    submodules = [submodule for _, submodule in module.named_sub_modules()]
    # A submodule with a trained model calls none of its predictors.
    unused_predictors = [
        predictor
        for submodule in submodules
        if getattr(submodule, "trained", None)
        for predictor in submodule.predictors()
    ]
    return any(
        submodule.is_guided(submodule.resolve_lm())
        for submodule in submodules
        if isinstance(submodule, Predictor) and submodule not in unused_predictors
    )


def _check_backends(config: Config) -> list[CheckResult]:
    clear_server_capabilities()
    # A run waits a long time for a server to start or a batch to finish, but here the user is waiting.
    models = {
        role: settings.model_copy(update={"retries": min(settings.retries, 1), "batch": False})
        for role, settings in config.get_models().items()
    }
    config = config.model_copy(update=models)
    results = []
    for role, settings in models.items():
        results.append(_run_check(role, partial(_check_model, settings, config, _receives_images(role, config))))
        unload_models(keep=[config.vlm])
    results.append(_run_check("grounder", partial(_check_grounder, config)))
    return results


def _receives_images(role: str, config: Config) -> bool:
    if role == "generator":
        return get_generator_ablation(config) != "image"
    return role in ("vlm", "answerer", "checker")


def _run_check(role: str, get_detail: Callable[[], str]) -> CheckResult:
    start_time = time.perf_counter()
    try:
        detail = get_detail()
        is_ok = True
    except HopscopeError as error:
        detail = str(error)
        is_ok = False
    return CheckResult(role=role, ok=is_ok, seconds=time.perf_counter() - start_time, detail=detail)


def _check_model(settings: ModelSettings, config: Config, includes_image: bool) -> str:
    engine = get_shared_engine(settings, config.engine)
    images = [create_probe_image()] if includes_image else []
    turn: ChatTurn = ("user", (*images, "What color is snow?"))
    error = engine.generate(GenerationRequest((turn,), max_tokens=16, reasoning_effort=settings.reasoning_effort)).error
    if error:
        raise ModelError(f"{engine.name} gave no usable response: {error}")
    identity = ", ".join(f"{name} {value}" for name, value in engine.get_identity().items() if value is not None)
    missing = [f"lacks {capability}" for capability in sorted(engine.get_missing_capabilities())]
    image_tokens = describe_image_tokens(engine, settings) if includes_image and settings.url else None
    return "; ".join(filter(None, [identity, *missing, image_tokens]))


def _check_grounder(config: Config) -> str:
    grounder = ConfiguredGrounder(config)
    grounder.get_identity()  # resolves its model or file
    if config.grounder.kind != "scene-graph":
        grounder.ground(dspy.Image(create_probe_image().load()), ["cat"])
    return config.grounder.kind
