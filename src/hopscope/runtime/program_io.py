"""Load a program from a built-in name, a saved `PROGRAM.json` or `file.py:Class`, and save one as JSON."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, cast

import dspy

from hopscope.data.files import validate_record
from hopscope.data.json_files import read_json
from hopscope.data.output_files import validate_output_path, write_output
from hopscope.errors import InputError
from hopscope.predict.predictor import convert_to_predictor
from hopscope.predict.reranked_program import RerankedProgram
from hopscope.programs.ktprompt import KtPrompt
from hopscope.runtime.constructor_arguments import get_constructor_arguments, validate_constructor_arguments
from hopscope.runtime.demo_serialization import copy_demo_image
from hopscope.runtime.migrations import migrate_dspy_state, migrate_program
from hopscope.runtime.program_registry import BUILT_IN_PROGRAMS, get_program_name
from hopscope.runtime.program_spec import ProgramSpec, apply_spec, build_spec, get_tuning_record
from hopscope.user_code import is_file_reference, resolve_object

Program: TypeAlias = str | Path | dspy.Module
_ProgramFactory: TypeAlias = Callable[..., Any]  # a module class, or a function that builds a module

# Loading a file must not import anything, so a file can select only one of these classes.
_LOADABLE_CLASSES = BUILT_IN_PROGRAMS | {KtPrompt.__name__: KtPrompt}
_SPEC_KEYS = {"predictors", "program", "format_version", "demos"}  # a file with none is from `dspy.Module.save`
_PATH_FINDER_PREFIX = "find_path."


def load_program(program: Program, state: str | Path | None = None) -> dspy.Module:
    """Build a program, and optionally load saved state into it.

    Args:
        program: A built-in name, a saved `PROGRAM.json`, `file.py:Class`, or a module.
        state: A saved program whose arguments, instructions and demos replace those of `program`.

    Returns:
        The module.

    Raises:
        InputError: If the program is unknown or cannot be built, or a file does not fit it.
    """
    name = str(program) if isinstance(program, str | Path) else ""
    if isinstance(program, dspy.Module):
        module = program
    elif name.lower().endswith(".json"):
        module = _load_saved_program(Path(name), None)
    else:
        factory = resolve_object(str(program), "program", BUILT_IN_PROGRAMS, "PROGRAM.json or file.py:Class")
        if state and is_file_reference(name):  # the file may hold required constructor arguments
            return _load_saved_program(Path(state), factory)
        if state and _is_tuned_into_other_built_in(Path(state), name.lower()):
            return _load_saved_program(Path(state), None)
        module = _instantiate(factory, {}, name)
    return module if state is None else _load_saved_program(Path(state), module)


def save_program(program: Program, file: str | Path, tuning: dict[str, Any] | None = None) -> None:
    """Write a program as JSON, and copy the images of its demos into a directory beside the file.

    Args:
        program: Anything that `load_program` accepts.
        file: The output path, which must end in `.json`.
        tuning: The record of its optimization. The default is the record that the program was loaded with.

    Raises:
        InputError: If `file` is not a `.json` path, or exists and was not written by hopscope.
    """
    module = load_program(program)
    path = validate_program_path(file)
    spec = build_spec(module, partial(copy_demo_image, program_file=path))
    spec.tuning = tuning or get_tuning_record(module)
    write_output(path, _format_readable_json(spec.to_json()) + "\n")


def validate_program_path(file: str | Path) -> Path:
    """Return `file` as a path, raising `InputError` unless `save_program` can write to it."""
    path = Path(file)
    if path.suffix.lower() != ".json" or path.is_dir():
        raise InputError(f"{path}: a program is saved in a file whose name ends in .json")
    return validate_output_path(path)


def _format_readable_json(value: Any, indent: str = "") -> str:
    """Format JSON with one line for each key and each demo."""
    child_indent = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"{json.dumps(key)}: {_format_readable_json(item, child_indent)}" for key, item in value.items()]
        opening, closing = "{}"
    elif isinstance(value, list) and any(isinstance(item, dict | tuple) for item in value):
        lines = [json.dumps(item, ensure_ascii=False) for item in value]
        opening, closing = "[]"
    else:
        return json.dumps(value, ensure_ascii=False)
    body = ",\n".join(child_indent + line for line in lines)
    return f"{opening}\n{body}\n{indent}{closing}"


def _instantiate(factory: _ProgramFactory, arguments: dict[str, Any], source: object) -> dspy.Module:
    name = getattr(factory, "__name__", "the object")
    try:
        module = factory(**arguments)
    except Exception as error:
        raise InputError(f"{source}: can't create {name}: {type(error).__name__}: {error}") from error
    if not isinstance(module, dspy.Module):
        raise InputError(f"{source}: {name} is not a dspy.Module")
    # The arguments were read from attributes, so undo any transformation that `__init__` has applied again.
    attributes = cast(dict[str, Any], vars(module))
    attributes.update({key: value for key, value in arguments.items() if key in attributes})
    return module


def _load_saved_program(file: Path, target: dspy.Module | _ProgramFactory | None) -> dspy.Module:
    """Load `file` into a module, into a new one from a factory or, for None, into the built-in that it names."""
    if isinstance(target, RerankedProgram):
        loaded = _load_saved_program(file, target.program)
        return loaded if isinstance(loaded, RerankedProgram) else RerankedProgram(loaded, target.reranker)
    content = read_json(file)
    if not (isinstance(content, dict) and content.keys() & _SPEC_KEYS):
        return _load_dspy_state(content, file, _build_candidates(target, file))
    if content.get("format_version", 1) == 1:
        content = migrate_program(content)
    spec = validate_record(ProgramSpec, content, file, "program")
    if target is None:
        target = _get_saved_class(spec, file)
    elif spec.demos and isinstance(target, dspy.Module | type) and _is_for_other_program(spec, target):
        spec = ProgramSpec(demos=spec.demos)  # top-level demos, as a report writes them, fit any program
    if isinstance(target, KtPrompt) or (isinstance(target, type) and issubclass(target, KtPrompt)):
        spec = _extract_path_finder_spec(spec)
    module = _build_with_arguments(target, spec.arguments, file)
    if type(module) is dspy.Predict and any(predictor.nearest for predictor in spec.predictors.values()):
        module = convert_to_predictor(module)  # `set_nearest` needs a parent module in which to replace it
    apply_spec(spec, module, file)
    module._tuning = spec.tuning or get_tuning_record(module)
    return RerankedProgram(module, spec.choice) if spec.choice else module


def _is_for_other_program(spec: ProgramSpec, target: dspy.Module | type) -> bool:
    target_name = target.__name__ if isinstance(target, type) else get_program_name(target)
    return (spec.program or target_name).strip().lower() != target_name.lower()


def _build_with_arguments(target: dspy.Module | _ProgramFactory, arguments: dict[str, Any], file: Path) -> dspy.Module:
    """Return a module with these constructor arguments, reusing `target` if it is one."""
    if isinstance(target, type):
        module_class = target
        current_arguments = {}
    else:
        module = target if isinstance(target, dspy.Module) else _instantiate(target, {}, file)
        module_class = type(module)
        current_arguments = get_constructor_arguments(module)
        if all(current_arguments.get(name) == value for name, value in arguments.items()):
            return module
    validate_constructor_arguments(module_class, arguments, f"{file}, arguments")
    return _instantiate(module_class, current_arguments | arguments, file)


def _is_tuned_into_other_built_in(file: Path, name: str) -> bool:
    """Return whether `optimize` saved in `file` a built-in other than `name`, the one that it started from."""
    content = read_json(file)
    if not isinstance(content, dict) or "tuning" not in content:
        return False
    return content.get("program") in [other_name for other_name in BUILT_IN_PROGRAMS if other_name != name]


def _get_saved_class(spec: ProgramSpec, file: Path) -> type[dspy.Module]:
    name = (spec.program or "").strip()
    module_class = _LOADABLE_CLASSES.get(name) or _LOADABLE_CLASSES.get(name.lower())
    if module_class is None:
        raise InputError(
            f'{file}: its "program" is none of {", ".join(BUILT_IN_PROGRAMS)}; '
            f"for your own, use --program file.py:{name or 'Class'} --state {file}"
        )
    return module_class


def _extract_path_finder_spec(spec: ProgramSpec) -> ProgramSpec:
    """Reduce a saved `ktprompt` program to its `KtPrompt` submodule, which is all that `analyze` runs."""
    predictors = {
        name.removeprefix(_PATH_FINDER_PREFIX): predictor
        for name, predictor in spec.predictors.items()
        if name.startswith(_PATH_FINDER_PREFIX)
    }
    if not predictors and spec.program != "ktprompt":
        return spec
    return ProgramSpec(predictors=predictors, tuning=spec.tuning)


def _build_candidates(target: dspy.Module | _ProgramFactory | None, file: Path) -> list[dspy.Module]:
    """List the modules that a file from `dspy.Module.save`, which names no class, could belong to."""
    if isinstance(target, dspy.Module):
        return [target]
    factories = _LOADABLE_CLASSES.values() if target is None else [target]
    return [_instantiate(factory, {}, file) for factory in factories]


def _load_dspy_state(content: Any, file: Path, candidates: Sequence[dspy.Module]) -> dspy.Module:
    """Load a file from `dspy.Module.save` into the first candidate with the same predictors and field counts."""
    saved_names = set(content) - {"metadata"} if isinstance(content, dict) else None
    for module in candidates:
        predictors = dict(module.named_predictors())
        if saved_names != set(predictors):
            continue
        try:
            states = [(predictor, migrate_dspy_state(content[name])) for name, predictor in predictors.items()]
            if any(len(state["signature"]["fields"]) != len(predictor.signature.fields) for predictor, state in states):
                continue
            for predictor, state in states:
                predictor.signature = predictor.signature.load_state(state["signature"])
                predictor.demos = [dict(demo) for demo in state["demos"]]
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{file}: not a saved {type(module).__name__}: {error!r}") from error
        return module
    raise InputError(f"{file}: its predictors fit no program; for your own, use --program file.py:Class --state FILE")
