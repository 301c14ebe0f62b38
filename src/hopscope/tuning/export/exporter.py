"""The `export` function: write a program as a DSPy state and a chat template that work without hopscope."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypedDict, Unpack

import dspy
from dspy.utils.saving import get_dependency_versions

from hopscope.backends.client.image_encoding import ImageResolution, build_data_url
from hopscope.backends.client.json_mode import JsonObject
from hopscope.backends.field_values import extract_images
from hopscope.backends.models import ConfiguredLM
from hopscope.config import Config
from hopscope.data.image_file import to_lazy_image
from hopscope.data.output_files import validate_output_path, write_output
from hopscope.errors import InputError, format_unknown_name
from hopscope.predict.predictor import Predictor
from hopscope.predict.reranked_program import strip_reranker
from hopscope.runtime.program_io import Program, load_program
from hopscope.runtime.program_registry import BUILT_IN_PROGRAMS, get_program_name
from hopscope.runtime.session import get_current_config, using
from hopscope.tasks.question_reader import ReadOptions, read_questions
from hopscope.tuning.export.slots import build_marker_questions
from hopscope.tuning.export.template import build_prompt_entry, get_image_size

# For each exportable program, its predictors in call order, and the name by which later steps read each output.
_STEPS = {
    "direct": {"predict": "answer"},
    "cot": {"reason": "rationale", "conclude": "answer"},
    "apcot": {"guess": "possible_answer", "reason": "rationale", "conclude": "answer"},
}
_OMITTABLE_PARTS = ("reranker", "retrieval", "guides")
_STANDALONE_DIRECTORY = Path(__file__).with_name("standalone")


class ExportResult(TypedDict):
    """The export's directory, its files as relative paths, and descriptions of the parts that it omits."""

    out: str
    files: list[str]
    omitted: list[str]


def export(
    program: Program,
    *,
    out: str | Path,
    config: Config | None = None,
    without: Iterable[str] = (),
    data: Any = None,
    **reading: Unpack[ReadOptions],
) -> ExportResult:
    """Write a program for an application that does not have hopscope.

    Args:
        program: `direct`, `cot` or `apcot`, as a name, a saved program or a module.
        out: The output directory.
        config: The config of the evaluation, which determines the requests. The default is the active config.
        without: The parts to omit, of `reranker`, `retrieval` and `guides`. That may change the program's answers.
        data: The evaluated questions, so that the template has their benchmark's prompt.
        **reading: The options of `read_questions`.

    Returns:
        What was written and omitted.

    Raises:
        InputError: If a part that is not in `without` cannot be exported, or a file in `out` would be overwritten.
    """
    omitted_parts = {without} if isinstance(without, str) else set(without)
    for part in omitted_parts.difference(_OMITTABLE_PARTS):
        raise InputError(format_unknown_name("part", part, _OMITTABLE_PARTS))
    if data is None and any(reading.values()):
        raise InputError(f"`data` is required with {', '.join(name for name, value in reading.items() if value)}")
    module = load_program(program)
    name = get_program_name(module)
    predictors = _get_exportable_predictors(strip_reranker(module), name)
    questions = build_marker_questions(None if data is None else read_questions(data, **reading))
    files = {file: (_STANDALONE_DIRECTORY / file).read_bytes() for file in ("program.py", "render.py")}
    state: JsonObject = {"metadata": {"dependency_versions": get_dependency_versions(), "program": name}}
    steps = []
    with using(config or get_current_config()):
        omitted = _validate_parts(module, predictors, omitted_parts)
        for step_name, predictor in predictors.items():
            lm = _resolve_lm(step_name, predictor)
            prompts = {kind: build_prompt_entry(predictor, lm, question, files) for kind, question in questions.items()}
            steps.append({"name": step_name, "output": _STEPS[name][step_name], "prompts": prompts})
            state[step_name] = _build_dspy_state(predictor, lm)
    for file, content in {"state.json": state, "template.json": {"format_version": 1, "steps": steps}}.items():
        files[file] = json.dumps(content, indent=2).encode()
    paths = {file: validate_output_path(Path(out, file)) for file in files}
    for file, path in paths.items():
        write_output(path, files[file])
    return ExportResult(out=str(out), files=sorted(files), omitted=omitted)


def _get_exportable_predictors(module: dspy.Module, name: str) -> dict[str, dspy.Predict]:
    if name not in _STEPS or type(module) is not BUILT_IN_PROGRAMS[name]:
        part = "its rules, which are hopscope's code" if name == "best" else "the control flow in its `forward`"
        raise InputError(f"can't export {name}: a template can't hold {part}; export one of {', '.join(_STEPS)}")
    original = type(module)()
    predictors = {step_name: getattr(module, step_name) for step_name in _STEPS[name]}
    for step_name, predictor in predictors.items():
        is_plain = type(predictor) in (dspy.Predict, Predictor) and predictor.config.get("n", 1) == 1
        if not is_plain or _list_fields(predictor) != _list_fields(getattr(original, step_name)):
            raise InputError(f"can't export {name}: `{step_name}` has a custom class, custom fields, or `n` above 1")
    return predictors


def _list_fields(predictor: dspy.Predict) -> list[tuple[str, Any, Any]]:
    return [(name, field.annotation, field.metadata) for name, field in predictor.signature.fields.items()]


def _validate_parts(module: dspy.Module, predictors: dict[str, dspy.Predict], omitted_parts: set[str]) -> list[str]:
    """Describe the parts that need hopscope, and raise `InputError` unless all are in `omitted_parts`."""
    parts = [] if strip_reranker(module) is module else [("reranker", "the answer reranker")]
    for name, predictor in predictors.items():
        if isinstance(predictor, Predictor) and predictor.nearest and predictor.nearest.demos:
            parts.append(("retrieval", f"the retrieved demos of `{name}`"))
        if isinstance(predictor, Predictor) and predictor.is_guided(predictor.resolve_lm()):
            parts.append(("guides", f"the {type(predictor.guide).__name__} of `{name}`"))
    refused = [(part, description) for part, description in parts if part not in omitted_parts]
    if refused:
        descriptions = ", ".join(description for _, description in refused)
        options = " ".join(dict.fromkeys(f"--without {part}" for part, _ in refused))
        raise InputError(f"can't export {descriptions}; to export the rest, whose answers may differ, add {options}")
    return [description for _, description in parts]


def _resolve_lm(name: str, predictor: dspy.Predict) -> ConfiguredLM:
    lm = predictor.resolve_lm() if isinstance(predictor, Predictor) else predictor.lm or dspy.settings.lm
    if not isinstance(lm, ConfiguredLM):
        raise InputError(f"can't export the LM of `{name}`, which is not on a hopscope back end")
    return lm


def _build_dspy_state(predictor: dspy.Predict, lm: ConfiguredLM) -> JsonObject:
    resolution = ImageResolution(get_image_size(predictor, lm))
    demos: list[JsonObject] = []
    for demo in predictor.demos:
        values = {name: demo[name] for name in predictor.signature.fields if demo.get(name) is not None}
        images = extract_images(demo.get("image"), is_image_field=True)
        urls = [build_data_url(to_lazy_image(image), resolution) for image in images]
        demos.append({"choices": []} | values | {"image": urls})
    return dspy.Predict(predictor.signature).dump_state() | {"demos": demos}
