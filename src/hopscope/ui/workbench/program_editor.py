"""Serialize a program for the page's editor, and apply the edits that come back.

Only instructions, demos and the retriever are editable. The page can never supply a file path, code or a model.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypedDict, get_args

import dspy
from pydantic import BaseModel, Field, JsonValue
from pydantic.fields import FieldInfo

from hopscope.core.text import strip_default_instruction
from hopscope.data.image_file import is_image_field
from hopscope.errors import InputError, format_unknown_name
from hopscope.heuristics.nearest import Nearest
from hopscope.predict.demo_pool import Demo, DemoPool, RetrievalKind
from hopscope.predict.predictor import Predictor, get_retrieval_fields, set_nearest
from hopscope.predict.prompt_settings import get_prompt_settings
from hopscope.predict.reranked_program import strip_reranker
from hopscope.runtime.demo_serialization import IMAGE_KEY, deserialize_demos, serialize_demos
from hopscope.runtime.program_spec import get_predictors
from hopscope.ui.workbench.image_registry import ImageRegistry

PoolBuilder = Callable[[type[dspy.Signature]], list[Demo]]  # returns the labeled questions as demos of a signature


class RetrieverEdit(BaseModel):
    """A retriever that shows each call the `count` demos that are nearest by `kind`."""

    kind: RetrievalKind
    count: int = Field(ge=0)


class PredictorEdit(BaseModel):
    """The edited instruction, demos and retriever of the predictor `name`."""

    name: str
    instructions: str
    demos: list[dict[str, JsonValue]]
    retriever: RetrieverEdit | None


class ProgramEdit(BaseModel):
    """Edits to the program of `trial`, or to the starting program if `trial` is None."""

    trial: str | None
    predictors: list[PredictorEdit]
    keep_reranker: bool = True


class _FieldView(TypedDict):
    name: str
    kind: Literal["image", "text", "json"]
    isOptional: bool


class _PredictorView(TypedDict):
    name: str
    signature: str
    instructions: str
    fields: list[_FieldView]
    demos: list[dict[str, Any]]
    retriever: dict[str, Any] | None
    retrievalKinds: list[RetrievalKind]
    poolSize: int
    notes: list[str]


class ProgramView(TypedDict):
    """A program as the editor shows it. The page sends the same object back as a `ProgramEdit`."""

    trial: str | None
    predictors: list[_PredictorView]
    has_reranker: bool
    keep_reranker: bool


def build_program_view(
    module: dspy.Module, trial: str | None, images: ImageRegistry, build_pool: PoolBuilder
) -> ProgramView:
    """Describe a program for the editor.

    Args:
        module: The program.
        trial: The trial that it comes from, or None for the starting program.
        images: Receives a copy of each demo image.
        build_pool: Supplies the pool that a predictor without one would retrieve from.

    Returns:
        The editable view, in which images are registry ids.
    """
    base_module = strip_reranker(module)
    predictors = []
    for name, predictor in get_predictors(base_module).items():
        signature = predictor.signature
        pool = _get_pool(predictor)
        pool_demos = pool.demos if pool else build_pool(signature)
        predictors.append(
            _PredictorView(
                name=name,
                signature=signature.signature,
                instructions=strip_default_instruction(signature.instructions),
                fields=[_build_field_view(*item) for item in signature.fields.items()],
                demos=serialize_demos(predictor.demos, signature, images.register_copy),
                retriever={"kind": pool.kind, "count": pool.count} if pool else None,
                retrievalKinds=[kind for kind in get_args(RetrievalKind) if _can_retrieve(signature, pool_demos, kind)],
                poolSize=len(pool_demos),
                notes=_list_notes(predictor),
            )
        )
    return ProgramView(trial=trial, predictors=predictors, has_reranker=base_module is not module, keep_reranker=True)


def apply_edits(edit: ProgramEdit, module: dspy.Module, images: ImageRegistry, build_pool: PoolBuilder) -> None:
    """Set the instructions, demos and retrievers of `module`'s predictors in place.

    Args:
        edit: The page's edits.
        module: A copy of the program that was edited.
        images: Resolves the image ids in the demos.
        build_pool: Supplies the pool of a new retriever.

    Raises:
        InputError: If a predictor or an image id is unknown, or a demo does not fit its signature.
    """
    predictors = get_predictors(strip_reranker(module))
    for predictor_edit in edit.predictors:
        predictor = predictors.get(predictor_edit.name)
        if predictor is None:
            raise InputError(format_unknown_name("predictor", predictor_edit.name, predictors))
        image_fields = {name for name, field in predictor.signature.fields.items() if is_image_field(field)}
        demos = [
            {name: _resolve_image_ids(value, name in image_fields, images) for name, value in demo.items()}
            for demo in predictor_edit.demos
        ]
        predictor.demos = deserialize_demos(demos, predictor.signature, Path("the program"), predictor_edit.name)
        if predictor_edit.instructions != strip_default_instruction(predictor.signature.instructions):
            predictor.signature = predictor.signature.with_instructions(predictor_edit.instructions)
        set_nearest(strip_reranker(module), predictor, _edit_pool(predictor, predictor_edit.retriever, build_pool))


def _get_pool(predictor: dspy.Predict) -> DemoPool | None:
    """Return the predictor's pool. A saved program has an empty one in place of one that was removed."""
    pool = predictor.nearest if isinstance(predictor, Predictor) else None
    return pool if pool and pool.demos else None


def _can_retrieve(signature: type[dspy.Signature], demos: Sequence[Demo], kind: RetrievalKind) -> bool:
    fields = get_retrieval_fields(signature, kind)
    return bool(fields) and any(all(demo.get(name) is not None for name in fields) for demo in demos)


def _edit_pool(predictor: dspy.Predict, edit: RetrieverEdit | None, build_pool: PoolBuilder) -> DemoPool | None:
    if edit is None:
        return None
    pool = _get_pool(predictor)
    if pool and pool.kind == edit.kind:
        return pool if pool.count == edit.count else replace(pool, count=edit.count)
    demos = pool.demos if pool else build_pool(predictor.signature)
    if not _can_retrieve(predictor.signature, demos, edit.kind):
        raise InputError(f"{predictor.signature.signature} has no examples to retrieve by {edit.kind}")
    fields = get_retrieval_fields(predictor.signature, edit.kind)
    return replace(pool, count=edit.count, by=fields) if pool else Nearest(demos, edit.count, fields)


def _resolve_image_ids(value: Any, is_image: bool, images: ImageRegistry) -> Any:
    """Replace ids with paths wherever a saved program may hold an image path, so that no other path gets through."""
    if isinstance(value, list):
        return [_resolve_image_ids(item, is_image, images) for item in value]
    if is_image and value is not None:
        return str(images.get_file(value))
    if isinstance(value, dict):
        return {key: _resolve_image_ids(item, key == IMAGE_KEY, images) for key, item in value.items()}
    return value


def _build_field_view(name: str, field: FieldInfo) -> _FieldView:
    view = _FieldView(name=name, kind="json", isOptional=not field.is_required())
    if is_image_field(field):
        view["kind"] = "image"
    elif field.annotation is str:
        view["kind"] = "text"
    return view


def _list_notes(predictor: dspy.Predict) -> list[str]:
    """Describe what affects the predictor's calls but cannot be edited on the page."""
    notes = [f"This program sets {name} to {value}." for name, value in get_prompt_settings(predictor).items()]
    if isinstance(predictor, Predictor) and predictor.guide:
        notes.append("On a small model, a guide constrains this predictor's output. Disable it with --set guide=off.")
    return notes
