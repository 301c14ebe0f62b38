"""Describe a program for a run's identity: its spec, plus hashes of any user code and attributes that affect it."""

import hashlib
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

import dspy
import numpy as np

from hopscope.backends.disk_cache import compute_fingerprint
from hopscope.config import GrounderSettings
from hopscope.core.records import GitState
from hopscope.data.files import compute_file_sha256
from hopscope.data.image_file import to_lazy_image
from hopscope.predict.predictor import Predictor
from hopscope.predict.reranked_program import RerankedProgram
from hopscope.runtime.program_spec import build_spec, get_predictors
from hopscope.runtime.provenance import read_git_state
from hopscope.runtime.run_manifest import UNKNOWN_STATE_PREFIX
from hopscope.runtime.state_fingerprint import IGNORED_ATTRIBUTES, compute_state_fingerprint
from hopscope.user_code import find_imported_files, get_module_file, is_file_reference, is_user_file

_MAX_ATTRIBUTE_DEPTH = 12


def describe_program(module: dspy.Module) -> dict[str, Any]:
    """Describe everything about a program that can change its answers.

    Args:
        module: The program.

    Returns:
        Its spec as JSON, with hashes in place of images, retrieval pools and the reranker. A program with user classes
        has `attributes_sha256` and `code` instead of its arguments, since an argument may be a secret.
    """
    if isinstance(module, RerankedProgram):
        reranker = module.reranker
        summary = {
            "labelled": len(reranker.labelled),
            "sha256": compute_fingerprint(reranker.model_dump(exclude_none=True)),
        }
        if reranker.image_index:
            summary["images"] = len(reranker.image_index.embeddings)
        return describe_program(module.program) | {"choice": summary}
    description = build_spec(module, lambda image: {"sha256": to_lazy_image(image).digest}).to_json()
    del description["format_version"]
    predictors = get_predictors(module)
    for name, state in description.get("predictors", {}).items():
        _complete_predictor_state(state, predictors[name])
    user_classes = _find_user_classes(module)
    if user_classes:
        description.pop("arguments", None)
        description.pop("parts", None)
        description["attributes_sha256"] = compute_fingerprint(_canonicalize(module, _MAX_ATTRIBUTE_DEPTH))
        description["code"] = _hash_source_code(user_classes)
    return description


def describe_program_state(module: dspy.Module) -> str | None:
    """Describe what a program depends on besides `describe_program`, such as a global that was read from a file.

    Args:
        module: The program.

    Returns:
        A hash; or `UNKNOWN_STATE_PREFIX` and a dependency that no hash can cover; or None if the program has no user
        code and no model of its own.
    """
    is_builtin = type(module).__module__.startswith("hopscope.") and not _find_user_classes(module)
    if is_builtin and all(predictor.lm is None for predictor in get_predictors(module).values()):
        return None
    fingerprint = compute_state_fingerprint(module)
    if fingerprint.unknown_dependency:
        return UNKNOWN_STATE_PREFIX + fingerprint.unknown_dependency
    return fingerprint.digest if fingerprint.has_user_code else None


def hash_grounder_files(settings: GrounderSettings) -> list[str] | None:
    """Hash a grounder's scene graphs or user code without loading it, or return None if it has neither."""
    files = {settings.scene_graphs} if settings.scene_graphs else set()
    source_file = Path(settings.kind.rpartition(":")[0]).absolute()
    if is_file_reference(settings.kind) and source_file.is_file():
        files = find_imported_files(source_file)
    return sorted(compute_file_sha256(file) for file in files if file.is_file()) or None


def read_program_git_state(module: dspy.Module) -> GitState | None:
    """Return the state of the repository that has the program's file, or else of the working directory's."""
    file = get_module_file(sys.modules.get(type(module).__module__))
    program_state = read_git_state(file.absolute().parent) if file and is_user_file(file.absolute()) else None
    return program_state or read_git_state(Path())


def _complete_predictor_state(state: dict[str, Any], predictor: dspy.Predict) -> None:
    """Add the model and guide class, which a saved program omits, and replace the retrieval pool with its hash."""
    if "nearest" in state:  # a pool would make run.json too long to read
        pool = state["nearest"].pop("demos")
        state["nearest"] |= {"size": len(pool), "sha256": compute_fingerprint(pool)}
    if predictor.lm is not None:  # only its name, since its options hold API keys
        state["lm"] = predictor.lm.model
    if isinstance(predictor, Predictor) and predictor.guide:
        state["guide"] = type(predictor.guide).__qualname__


def _find_user_classes(module: dspy.Module) -> set[type]:
    """Find the classes and base classes of the module, its submodules and their guides, outside hopscope and DSPy."""
    submodules = [submodule for _, submodule in module.named_sub_modules()]
    guides = [submodule.guide for submodule in submodules if isinstance(submodule, Predictor) and submodule.guide]
    return {
        base_class
        for instance in [module, *submodules, *guides]
        for base_class in type(instance).__mro__
        if base_class.__module__ not in ("builtins", "abc")
        and not base_class.__module__.startswith(("hopscope.", "dspy."))
    }


def _hash_source_code(classes: set[type]) -> dict[str, str]:
    """Hash each source file, by name. A class from a notebook has no file, so its methods' bytecode is hashed."""
    digests_by_name: dict[str, set[str]] = defaultdict(set)
    for user_class in classes:
        source_file = get_module_file(sys.modules.get(user_class.__module__))
        if source_file is None or not source_file.is_file():
            methods = {name: value for name, value in vars(user_class).items() if isinstance(value, FunctionType)}
            digest = compute_fingerprint(_canonicalize(methods, _MAX_ATTRIBUTE_DEPTH))
            digests_by_name[user_class.__qualname__].add(digest)
            continue
        source_file = source_file.absolute()
        files = find_imported_files(source_file) if is_user_file(source_file) else {source_file}
        for file in files:
            digests_by_name[file.name].add(hashlib.sha256(file.read_bytes()).hexdigest())
    return {name: " ".join(sorted(digests)) for name, digests in sorted(digests_by_name.items())}


def _canonicalize(value: Any, remaining_depth: int) -> Any:
    """Convert any value to JSON that is equal in every process. An opaque value is represented by its type.

    Runs of release 0.4.0 store a hash of this form, so it must not change. `describe_program_state` covers the rest.
    """
    canonicalize_child = partial(_canonicalize, remaining_depth=remaining_depth - 1)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Path | bytes | range | complex):
        return repr(value)
    if isinstance(value, np.ndarray | np.generic):
        return canonicalize_child(value.tolist())
    if isinstance(value, dspy.Image):
        return to_lazy_image(value).digest
    if isinstance(value, dspy.BaseLM):
        return value.model
    if remaining_depth <= 0 or isinstance(value, dspy.Predict | type):  # the spec describes predictors
        return getattr(value, "__qualname__", type(value).__qualname__)
    if isinstance(value, list | tuple):
        return [canonicalize_child(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(canonicalize_child, value), key=repr)
    if isinstance(value, dict | dspy.Example):
        return [[canonicalize_child(key), canonicalize_child(item)] for key, item in value.items()]
    return [type(value).__qualname__, canonicalize_child(_get_object_state(value))]


def _get_object_state(value: Any) -> Any:
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_consts
    if isinstance(value, FunctionType):
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__code__, value.__defaults__, [item for item in closure if not isinstance(item, dspy.Module)]
    if isinstance(value, MethodType):
        return value.__func__
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, dspy.Module):
        return {name: item for name, item in vars(value).items() if name not in IGNORED_ATTRIBUTES}
    source_file = get_module_file(sys.modules.get(type(value).__module__))
    if hasattr(value, "__dict__") and (source_file is None or is_user_file(source_file)):
        return vars(value)
    # The attributes of a library's object, such as a compiled pattern or a date, may change as it is used.
    text = repr(value)
    return None if " at 0x" in text else text
