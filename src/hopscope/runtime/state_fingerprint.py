"""Hash the values that a user's program or metric depends on, which its source files do not show.

These are its attributes, closures and bound arguments, the globals and environment variables that its code names, and
the models that are set on its predictors.
"""

import copyreg
import hashlib
import logging
import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import dspy
import numpy as np

from hopscope.backends.adapter import get_engine
from hopscope.backends.disk_cache import compute_fingerprint
from hopscope.data.image_file import to_lazy_image
from hopscope.runtime.code_inspection import CodeUsage, inspect_code
from hopscope.user_code import get_module_file, is_user_file

# Attributes that DSPy, its optimizers and `load_program` set on a module, which do not affect its answers.
IGNORED_ATTRIBUTES = frozenset(
    [
        "_base_initialized",
        "_compiled",
        "_tuning",
        "callbacks",
        "candidate_programs",
        "detailed_results",
        "history",
        "mb_candidate_programs",
        "prompt_model_total_calls",
        "score",
        "total_calls",
        "trial_logs",
    ]
)
_STATELESS_TYPES = (
    logging.Logger,
    threading.Barrier,
    threading.Condition,
    threading.Event,
    threading.Semaphore,
    type(threading.Lock()),
    type(threading.RLock()),
    type(os.environ),  # only the variables that the code names count
)
_SECRET_NAME = re.compile(r"(?i)key$|token$|secret|password|headers")
_MAX_DEPTH = 60


class StateFingerprint(NamedTuple):
    """The result of `compute_state_fingerprint`.

    Attributes:
        digest: A hash that is equal in every process.
        has_user_code: Whether the value reaches a user's function, or a model of its own.
        has_values: Whether a function depends on data besides its own code.
        unknown_dependency: A phrase that names a dependency that the hash cannot cover, if there is one.
    """

    digest: str
    has_user_code: bool
    has_values: bool
    unknown_dependency: str | None


def compute_state_fingerprint(value: Any) -> StateFingerprint:
    """Hash a program or a function with all that it refers to, except the counters and caches that it modifies itself.

    Args:
        value: A DSPy module, or any callable.

    Returns:
        The fingerprint.
    """
    encoder = _StateEncoder(set())
    encoded = encoder.encode(value)
    if encoder.modified_names:  # they are known only once all the code has been seen
        encoder = _StateEncoder(encoder.modified_names)
        encoded = encoder.encode(value)
    return StateFingerprint(
        compute_fingerprint(encoded), encoder.has_user_code, encoder.has_values, encoder.unknown_dependency
    )


class _OpaqueValueError(Exception):
    """A part of a library's object has no state that can be read, such as a socket."""


class _StateEncoder:
    """Converts an object graph to JSON values."""

    def __init__(self, skipped_names: set[str]) -> None:
        self.modified_names: set[str] = set()
        self.has_user_code = False
        self.has_values = False
        self.unknown_dependency: str | None = None
        self._skipped_names = skipped_names
        self._visited: dict[int, tuple[int, Any]] = {}  # holds each object, so that its id is not reused
        self._depth = 0
        self._is_in_library_object = False

    def encode(self, value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, bytes | bytearray):
            return hashlib.sha256(value).hexdigest()
        if isinstance(value, PurePath | range | complex):
            return repr(value)
        if isinstance(value, _STATELESS_TYPES):
            return None
        if not isinstance(value, tuple | frozenset):  # whether equal constants are one object is up to the compiler
            if id(value) in self._visited:
                return ["visited", self._visited[id(value)][0]]
            self._visited[id(value)] = (len(self._visited), value)
        if self._depth >= _MAX_DEPTH:
            self.unknown_dependency = f"values nested more than {_MAX_DEPTH} levels deep"
            return None
        self._depth += 1
        try:
            return self._encode_object(value)
        finally:
            self._depth -= 1

    def _encode_object(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.encode(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted((_StateEncoder(self._skipped_names).encode(item) for item in value), key=repr)
        if isinstance(value, dict | dspy.Example):
            return [[self.encode(key), self.encode(item)] for key, item in value.items()]
        if isinstance(value, type):
            return self._encode_class(value, is_constructed=True)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, FunctionType) and _is_user_function(value):
            return self._encode_function(value)
        parts = _get_known_parts(value)
        if isinstance(value, dspy.BaseLM):
            self.has_user_code = True
        if _is_user_class(type(value)):
            attributes = {
                name: item
                for name, item in _get_attributes(value).items()
                if isinstance(value, dspy.Module) or name not in self._skipped_names
            }
            state = attributes if parts is None else parts
            return [self._encode_class(type(value), is_constructed=False), self.encode(state)]
        if parts is None:
            return self._encode_library_object(value)
        return [type(value).__qualname__, self.encode(parts)]

    def _encode_class(self, cls: type, is_constructed: bool) -> Any:
        """Encode a class's attributes and methods. For an existing instance, its constructor has had its effect."""
        if issubclass(cls, dspy.Signature):
            signature: Any = cls
            fields = {name: (field.annotation, field.json_schema_extra) for name, field in signature.fields.items()}
            return [signature.instructions, self.encode(fields)]
        self._visited.setdefault(id(cls), (len(self._visited), cls))
        members = {
            name: member
            for base in reversed(cls.__mro__)
            if _is_user_class(base)
            for name, member in vars(base).items()
            if name != "_abc_impl" and (not name.startswith("__") or isinstance(member, FunctionType))
        }
        skipped_names = self._skipped_names if is_constructed else self._skipped_names | _find_setup_methods(members)
        return [cls.__qualname__, self.encode({name: members[name] for name in members if name not in skipped_names})]

    def _encode_function(self, function: FunctionType) -> Any:
        self.has_user_code = True
        usage = inspect_code(function.__code__)
        self.modified_names |= usage.modified_names
        if usage.reader_name:
            self.unknown_dependency = f"data that {function.__qualname__} reads with {usage.reader_name}"
        variables = {name: function.__globals__[name] for name in usage.global_names & function.__globals__.keys()}
        variables |= _get_closure(function)
        for name, value in list(variables.items()):
            variables |= _get_module_attributes(name, value, usage.names)
        variables = {name: variables[name] for name in sorted(variables) if not self._is_skipped(name)}
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        values = [*variables.values(), *defaults, self._read_environment(function, usage, variables)]
        self.has_values |= any(not isinstance(value, ModuleType | FunctionType | None) for value in values)
        return self.encode([function.__code__, values])

    def _is_skipped(self, variable_name: str) -> bool:
        return variable_name.rpartition(".")[2] in self._skipped_names

    def _read_environment(
        self, function: FunctionType, usage: CodeUsage, variables: Mapping[str, Any]
    ) -> dict[str, str | None] | None:
        """Return the environment variables that a function names, if it reads any. An API key may change."""
        if usage.names.isdisjoint({"environ", "getenv"}):
            return None
        strings = usage.strings | {value for value in variables.values() if isinstance(value, str)}
        names = sorted(name for name in strings if name.isidentifier() and (name.isupper() or name in os.environ))
        if not names:
            self.unknown_dependency = f"the environment variables that {function.__qualname__} reads"
        return {name: os.environ.get(name) for name in names if not _SECRET_NAME.search(name)}

    def _encode_library_object(self, value: Any) -> Any:
        """Encode what pickle would store. An object with any part that it cannot store is represented by its type."""
        if self._is_in_library_object:
            return self.encode(_reduce_object(value))
        visited = dict(self._visited)
        self._is_in_library_object = True
        try:
            return self.encode(_reduce_object(value))
        except _OpaqueValueError:
            self._visited = visited
            self.unknown_dependency = f"the state of its {type(value).__qualname__} object"
            return type(value).__qualname__
        finally:
            self._is_in_library_object = False


def _get_known_parts(value: Any) -> Any:
    """Return the parts that determine the behavior of a value, or None if its type needs no special treatment."""
    package_name = type(value).__module__.partition(".")[0]
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_consts
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, partial):
        return value.func, value.args, sorted(value.keywords.items())
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, np.ndarray | np.generic):
        return str(value.dtype), value.shape, value.tolist() if value.dtype.hasobject else value.tobytes()
    if package_name == "pandas" and hasattr(value, "to_numpy") and hasattr(value, "axes"):
        return [axis.tolist() for axis in value.axes], value.to_numpy()
    if package_name == "torch" and hasattr(value, "detach"):
        return [value.detach().cpu().double().numpy()]
    if isinstance(value, dspy.Image):
        return [to_lazy_image(value).digest]
    if isinstance(value, dspy.BaseLM):
        return _get_model_parts(value)
    if _is_user_class(type(value)):
        return None
    if isinstance(value, dspy.Predict):
        return value.signature, value.demos, value.config, value.lm, getattr(value, "guide", None)
    if package_name == "hopscope":  # a program's spec describes the rest
        return [item for item in _get_attributes(value).values() if isinstance(item, dspy.Module | FunctionType)]
    if isinstance(value, dspy.Module):
        return _get_attributes(value)
    if hasattr(value, "__wrapped__"):  # such as a static method, or a function with a cache
        return [value.__wrapped__]
    if isinstance(value, FunctionType):
        return value.__module__, value.__qualname__, _get_closure(value)
    if isinstance(value, BuiltinFunctionType):
        return value.__qualname__, None if isinstance(value.__self__, ModuleType) else value.__self__
    return None


def _get_model_parts(lm: dspy.BaseLM) -> Any:
    options = {name: value for name, value in lm.kwargs.items() if not _SECRET_NAME.search(name)}
    engine = get_engine(lm)
    if engine is not None:
        return lm.model, options, engine.describe()
    is_subclass = type(lm) is not dspy.LM
    attributes = {name: value for name, value in _get_attributes(lm).items() if is_subclass and name != "kwargs"}
    return lm.model, options, attributes


def _reduce_object(value: Any) -> Any:
    reducer = copyreg.dispatch_table.get(type(value))
    try:
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception as error:
        raise _OpaqueValueError from error
    if isinstance(reduced, str):
        return reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _get_attributes(value: Any) -> dict[str, Any]:
    attributes = dict(getattr(value, "__dict__", {}))
    attributes |= {name: getattr(value, name, None) for name in vars(type(value)).get("__slots__", ())}
    ignored_names = IGNORED_ATTRIBUTES if isinstance(value, dspy.Module | dspy.BaseLM) else frozenset()
    if isinstance(value, dspy.Predict):
        ignored_names |= {"stage"}  # a random id
    return {name: item for name, item in attributes.items() if name not in ignored_names}


def _get_closure(function: FunctionType) -> dict[str, Any]:
    closure = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            closure[name] = cell.cell_contents
        except ValueError:  # the variable is not assigned yet
            continue
    closure.pop("__class__", None)
    return closure


def _get_module_attributes(prefix: str, module: Any, names: set[str]) -> dict[str, Any]:
    """Return those attributes of a user's module and of its submodules that are in `names`, by their dotted names."""
    if not isinstance(module, ModuleType) or not _is_user_module(module):
        return {}
    attributes = {}
    for name in names & vars(module).keys():
        attributes[f"{prefix}.{name}"] = vars(module)[name]
        attributes |= _get_module_attributes(f"{prefix}.{name}", vars(module)[name], names - {name})
    return attributes


def _find_setup_methods(members: Mapping[str, Any]) -> set[str]:
    """Return `__init__`, and the methods that only it calls."""
    names_by_method = {
        name: inspect_code(member.__code__).names
        for name, member in members.items()
        if isinstance(member, FunctionType)
    }
    setup_names = names_by_method.pop("__init__", set()) & names_by_method.keys()
    return {"__init__"} | setup_names.difference(*names_by_method.values())


def _is_user_function(function: FunctionType) -> bool:
    file_name = function.__code__.co_filename
    if file_name.startswith("<"):  # typed at a prompt, unless it is part of the interpreter
        return not file_name.startswith("<frozen")
    return is_user_file(Path(file_name).absolute())


def _is_user_class(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    return module is None or _is_user_module(module)


def _is_user_module(module: ModuleType) -> bool:
    file = get_module_file(module)
    if file is None:  # a notebook, or a package without `__init__.py`
        return module.__name__ == "__main__" or "__path__" in vars(module)
    return is_user_file(file.absolute())
