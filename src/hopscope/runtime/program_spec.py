"""Convert a DSPy module to and from `ProgramSpec`, the schema of a saved program.

Saving, loading, diffs and a run's identity all use this value. It never selects code to import or a model to call.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import dspy
from dspy.signatures.signature import infer_prefix
from pydantic import ConfigDict, Field, JsonValue

from hopscope.config import MAX_IMAGE_SIZE, MIN_IMAGE_SIZE
from hopscope.data.files import InputRecord
from hopscope.errors import InputError, format_unknown_name
from hopscope.heuristics.nearest import Nearest
from hopscope.predict.demo_pool import DemoOrder
from hopscope.predict.predictor import Predictor, get_retrieval_fields, set_nearest
from hopscope.predict.reranked_program import RerankedProgram, strip_reranker
from hopscope.predict.reranker import AnswerReranker
from hopscope.runtime.constructor_arguments import get_serializable_arguments, validate_constructor_arguments
from hopscope.runtime.demo_serialization import ImageSerializer, deserialize_demos, serialize_demos
from hopscope.runtime.program_registry import get_program_name


class _StrictRecord(InputRecord):
    model_config = ConfigDict(extra="forbid")


class NearestSpec(_StrictRecord):
    """A retriever: it shows the `count` entries of `demos` whose input fields `by` are most similar."""

    count: int = Field(ge=0)
    by: list[str] | None = None
    order: DemoOrder = "nearest_last"
    demos: list[dict[str, Any]]


class FieldSpec(_StrictRecord):
    """The prompt text of a signature field."""

    prefix: str
    desc: str


class CallSettings(_StrictRecord):
    """The decoding and prompt options that are saved. A predictor's other options may hold an API key or a URL."""

    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = None
    max_tokens: int | None = Field(None, ge=1)
    seed: int | None = None
    n: int | None = Field(None, ge=1)
    rollout_id: int | None = None
    stop: str | list[str] | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    reasoning_effort: str | None = None
    cache: bool | None = None
    image_size: int | None = Field(None, ge=MIN_IMAGE_SIZE, le=MAX_IMAGE_SIZE)
    question_first: bool | None = None
    instruction_first: bool | None = None


class PredictorSpec(_StrictRecord):
    """The state of one predictor. An omitted key keeps the program's value."""

    signature: str | None = None
    instructions: str | None = None
    fields: dict[str, FieldSpec] = Field(default_factory=dict)
    settings: CallSettings | None = None
    guide: bool | None = None
    demos: list[dict[str, Any]] | None = None
    nearest: NearestSpec | None = None


class ProgramSpec(_StrictRecord):
    """The content of a saved program's file."""

    format_version: Literal[2] = 2
    program: str | None = None
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    parts: dict[str, dict[str, JsonValue]] = Field(default_factory=dict)  # the arguments of each submodule
    tuning: dict[str, Any] | None = None
    demos: list[dict[str, Any]] = Field(default_factory=list)  # for every predictor whose fields they have
    predictors: dict[str, PredictorSpec] = Field(default_factory=dict)
    choice: AnswerReranker | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the spec as JSON, with `format_version` and without other default values."""
        return {"format_version": self.format_version} | self.model_dump(exclude_defaults=True)


def build_spec(module: dspy.Module, serialize_image: ImageSerializer) -> ProgramSpec:
    """Capture a module's arguments, instructions, demos, retrievers and reranker.

    Args:
        module: The program.
        serialize_image: Converts each image in a demo to JSON.

    Returns:
        The spec, without `tuning`.
    """
    if isinstance(module, RerankedProgram):
        return build_spec(module.program, serialize_image).model_copy(update={"choice": module.reranker})
    submodule_arguments = {name: get_serializable_arguments(child) for name, child in _get_submodules(module).items()}
    predictors = get_predictors(module)
    return ProgramSpec(
        program=get_program_name(module),
        arguments=get_serializable_arguments(module),
        parts={name: arguments for name, arguments in submodule_arguments.items() if arguments},
        predictors={name: _build_predictor_spec(predictor, serialize_image) for name, predictor in predictors.items()},
    )


def apply_spec(spec: ProgramSpec, module: dspy.Module, file: Path) -> None:
    """Load a spec into a module, in place.

    Args:
        spec: The saved program. The caller handles its `arguments`, `tuning` and `choice`.
        module: The module, already built with `spec.arguments`.
        file: The spec's file, which image paths are relative to and error messages name.

    Raises:
        InputError: If the spec names a submodule, predictor or field that the module lacks, or a demo is invalid.
    """
    location = f"{file}: for {type(module).__name__}"
    submodules = _get_submodules(module)
    for name, arguments in spec.parts.items():
        if name not in submodules:
            raise InputError(f"{location}, {format_unknown_name('part', name, submodules)}")
        validate_constructor_arguments(type(submodules[name]), arguments, f"{file}, parts.{name}")
        vars(submodules[name]).update(arguments)
    predictors = get_predictors(module)
    _distribute_demos(spec.demos, predictors.values(), file)
    for name, predictor_spec in spec.predictors.items():
        if name not in predictors:
            raise InputError(f"{location}, {format_unknown_name('predictor', name, predictors)}")
        predictor = predictors[name]
        _apply_predictor_spec(predictor_spec, predictor, file, name)
        if predictor_spec.nearest:
            set_nearest(module, predictor, _build_retriever(predictor_spec.nearest, predictor, file, name))


def get_tuning_record(module: dspy.Module) -> dict[str, Any] | None:
    """Return the `tuning` entry of the file that the module was loaded from, if it has one."""
    return vars(module).get("_tuning") or vars(strip_reranker(module)).get("_tuning")


def get_predictors(module: dspy.Module) -> dict[str, dspy.Predict]:
    """Return the predictors by name, including those of a compiled submodule, which `named_predictors` omits."""
    predictors = dict(module.named_predictors())
    for submodule_name, submodule in _get_submodules(module).items():
        for name, predictor in submodule.named_predictors():
            if all(predictor is not listed for listed in predictors.values()):
                predictors[f"{submodule_name}.{name}"] = predictor
    return predictors


def _get_submodules(module: dspy.Module) -> dict[str, dspy.Module]:
    """Return the nested modules that are not predictors, by dotted name."""
    submodules = {}
    for name, child in vars(module).items():
        if isinstance(child, dspy.Module) and not isinstance(child, dspy.Predict):
            submodules[name] = child
            submodules |= {f"{name}.{nested_name}": nested for nested_name, nested in _get_submodules(child).items()}
    return submodules


def _build_predictor_spec(predictor: dspy.Predict, serialize_image: ImageSerializer) -> PredictorSpec:
    signature = predictor.signature
    settings = {name: value for name, value in predictor.config.items() if name in CallSettings.model_fields}
    spec = PredictorSpec(
        signature=signature.signature,
        instructions=signature.instructions,
        fields=_get_customized_fields(signature),
        settings=CallSettings(**settings),
        demos=serialize_demos(predictor.demos, signature, serialize_image),
    )
    if not isinstance(predictor, Predictor):
        return spec
    if predictor.guide or predictor.original_guide:
        spec.guide = predictor.guide is not None
    if predictor.nearest or predictor.original_nearest:
        retriever = predictor.nearest or Nearest([], 0, [])  # an empty one records that the original was removed
        demos = serialize_demos(retriever.demos, signature, serialize_image)
        spec.nearest = NearestSpec(count=retriever.count, by=list(retriever.by), order=retriever.order, demos=demos)
    return spec


def _get_customized_fields(signature: type[dspy.Signature]) -> dict[str, FieldSpec]:
    """Return the fields whose prefix or description is not the one that DSPy derives from the name."""
    customized_fields = {}
    for name, field in signature.fields.items():
        field_spec = FieldSpec(prefix=field.json_schema_extra["prefix"], desc=field.json_schema_extra["desc"])
        if field_spec != FieldSpec(prefix=f"{infer_prefix(name)}:", desc=f"${{{name}}}"):
            customized_fields[name] = field_spec
    return customized_fields


def _apply_predictor_spec(spec: PredictorSpec, predictor: dspy.Predict, file: Path, name: str) -> None:
    signature = predictor.signature
    if spec.signature not in (None, signature.signature) or spec.fields.keys() - signature.fields.keys():
        raise InputError(f"{file}, {name}: was saved with other fields than the program's {signature.signature}")
    for field_name, field_spec in spec.fields.items():
        signature = signature.with_updated_fields(field_name, **field_spec.model_dump())
    if spec.instructions is not None:
        signature = signature.with_instructions(spec.instructions)
    predictor.signature = signature
    if spec.settings is not None:
        unsaved = {key: value for key, value in predictor.config.items() if key not in CallSettings.model_fields}
        predictor.config = unsaved | spec.settings.model_dump(exclude_none=True)
    if spec.guide is not None and isinstance(predictor, Predictor):
        predictor.guide = (predictor.guide or predictor.original_guide) if spec.guide else None
    if spec.demos is not None:
        predictor.demos = deserialize_demos(spec.demos, signature, file, name)


def _build_retriever(spec: NearestSpec, predictor: dspy.Predict, file: Path, name: str) -> Nearest:
    signature = predictor.signature
    field_names = get_retrieval_fields(signature) if spec.by is None else spec.by
    for field_name in field_names:
        if field_name not in signature.input_fields:
            message = format_unknown_name("input", field_name, signature.input_fields)
            raise InputError(f"{file}, {name}.nearest.by: {message}")
    demos = deserialize_demos(spec.demos, signature, file, f"{name}.nearest")
    return Nearest([dict(demo) for demo in demos], spec.count, field_names, spec.order)


def _distribute_demos(demos: list[dict[str, Any]], predictors: Iterable[dspy.Predict], file: Path) -> None:
    """Give each predictor the top-level demos that have all of its outputs and required inputs."""
    unused_indices = set(range(len(demos)))
    for predictor in predictors:
        fields = predictor.signature.fields
        required_names = [name for name, field in fields.items() if field.is_required()]
        indices = [
            index for index, demo in enumerate(demos) if all(demo.get(name) is not None for name in required_names)
        ]
        if indices:
            matching_demos = (
                {name: demos[index][name] for name in fields if name in demos[index]} for index in indices
            )
            predictor.demos = deserialize_demos(matching_demos, predictor.signature, file, "demos")
        unused_indices.difference_update(indices)
    if unused_indices:
        number = min(unused_indices) + 1
        raise InputError(f"{file}, demos, demonstration {number}: has the fields of none of the program's predictors")
