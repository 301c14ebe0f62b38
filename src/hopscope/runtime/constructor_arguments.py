"""Recover the constructor arguments of a DSPy module. As in scikit-learn, argument `x` is read from attribute `x`."""

import inspect
import math
import re
from typing import Any

import dspy
from pydantic import ConfigDict, TypeAdapter, ValidationError

from hopscope.errors import InputError, format_unknown_name, format_validation_error

_SECRET_NAME = re.compile("key|token|secret|password|credential|auth", re.IGNORECASE)
_NAMED_PARAMETER_KINDS = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_FINITE_NUMBER = TypeAdapter(float, config=ConfigDict(strict=True, allow_inf_nan=False))


def get_constructor_arguments(module: dspy.Module) -> dict[str, Any]:
    """Return the module's attributes that are named like a parameter of `__init__`. A predictor has none."""
    if isinstance(module, dspy.Predict):
        return {}
    attributes = vars(module)
    return {
        name: attributes[name]
        for name, parameter in _get_parameters(type(module)).items()
        if parameter.kind in _NAMED_PARAMETER_KINDS and name in attributes
    }


def get_serializable_arguments(module: dspy.Module) -> dict[str, Any]:
    """Select the constructor arguments that a saved program can hold.

    Args:
        module: Any DSPy module.

    Returns:
        The arguments that are JSON values and do not look like secrets. None is omitted where it is the default.
    """
    parameters = _get_parameters(type(module))
    return {
        name: value
        for name, value in get_constructor_arguments(module).items()
        if _is_serializable(name, value) and not (value is None and parameters[name].default is None)
    }


def validate_constructor_arguments(module_class: type[dspy.Module], arguments: dict[str, Any], location: str) -> None:
    """Check the arguments in a saved program against a class.

    Args:
        module_class: The class whose `__init__` receives them.
        arguments: The values by parameter name.
        location: The file and key that an error message names.

    Raises:
        InputError: If an argument is unknown, or is not a finite number although its default is a number.
    """
    parameters = _get_parameters(module_class)
    for name, value in arguments.items():
        if name not in parameters:
            raise InputError(f"{location}: {format_unknown_name('argument', name, parameters)}")
        if type(parameters[name].default) in (int, float) and value is not None:
            try:
                _FINITE_NUMBER.validate_python(value)
            except ValidationError as error:
                raise InputError(f"{location}, {name}: {format_validation_error(error)}") from None


def _get_parameters(module_class: type[dspy.Module]) -> dict[str, inspect.Parameter]:
    """Return the parameters of `__init__` after `self`."""
    return dict(list(inspect.signature(module_class.__init__).parameters.items())[1:])


def _is_serializable(name: str, value: Any) -> bool:
    if type(value) is str:
        has_secret_name = _SECRET_NAME.search(name.replace("keyword", ""))
        return not has_secret_name and "://" not in value  # a URL can contain credentials
    if type(value) is list:
        return all(_is_serializable(name, item) for item in value)
    if type(value) is dict:
        return all(type(key) is str and _is_serializable(f"{name}.{key}", item) for key, item in value.items())
    if isinstance(value, float):
        return math.isfinite(value)
    return value is None or type(value) in (bool, int)
