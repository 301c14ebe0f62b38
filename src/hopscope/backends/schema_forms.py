"""Derive the output format (a `Form`) of a DSPy field from its type annotation or JSON schema."""

import json
import math
from dataclasses import dataclass
from enum import EnumType
from functools import lru_cache
from typing import Any, get_args

import dspy
import numpy as np
from outlines_core.json_schema import build_regex_from_schema
from pydantic import TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from hopscope.signatures.forms import ChoiceForm, FieldValues, Form, LineForm, YesNoForm

_MAX_ENUMERATED_INTEGERS = 1000
_FLOAT_RANGE_STEPS = 100
JsonSchema = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class NumberForm(Form):
    """A decimal number."""

    max_tokens: int = 16
    is_integer: bool
    is_signed: bool

    def pattern(self, inputs: FieldValues) -> str:
        fraction = "" if self.is_integer else r"(?:\.[0-9]+)?"
        sign = "-?" if self.is_signed else ""
        return rf"{sign}(?:0|[1-9][0-9]*){fraction}[.\n]?"

    def hint(self, inputs: FieldValues) -> str:
        return "Answer with a number."

    def read(self, text: str, inputs: FieldValues) -> Any:
        return json.loads(text.strip().rstrip("."))


@dataclass(frozen=True, kw_only=True)
class NumberRangeForm(ChoiceForm):
    """One of the enumerated numbers of a closed range."""

    def hint(self, inputs: FieldValues) -> str:
        return f"Answer with a number from {self.options[0]} to {self.options[-1]}."


@dataclass(frozen=True, kw_only=True)
class EnumNameForm(ChoiceForm):
    """An enum member, written as its name because its value is not a string."""

    def write(self, value: Any) -> str:
        return next((member.name.lower() for member in self.options if value in (member, member.value)), str(value))


@dataclass(frozen=True, kw_only=True)
class JsonForm(Form):
    """JSON that conforms to `schema`."""

    schema: str

    def pattern(self, inputs: FieldValues) -> str:
        return _build_schema_pattern(self.schema)

    def json_schema(self, inputs: FieldValues) -> str:
        return self.schema

    def hint(self, inputs: FieldValues) -> str:
        schema = json.loads(self.schema)
        return f"Answer in JSON, shaped like {_format_schema_example(schema, schema.get('$defs', {}))}."

    def write(self, value: Any) -> str:
        return json.dumps(to_jsonable_python(value, fallback=str), ensure_ascii=False)

    def read(self, text: str, inputs: FieldValues) -> Any:
        return json.loads(text)


@dataclass(frozen=True, kw_only=True)
class ToolCallForm(Form):
    """One call of one of the tools among the inputs, with typed arguments."""

    def pattern(self, inputs: FieldValues) -> str:
        return _build_schema_pattern(self.json_schema(inputs))

    def json_schema(self, inputs: FieldValues) -> str:
        call_schemas = [
            _build_object_schema({"name": {"const": tool.name}, "args": _build_object_schema(tool.args)})
            for tool in find_tools(inputs)
        ]
        return json.dumps({"anyOf": call_schemas})

    def write(self, value: Any) -> str:
        calls = dspy.ToolCalls.model_validate(value).tool_calls
        return " ".join(json.dumps(call.format(), ensure_ascii=False, default=str) for call in calls)

    def read(self, text: str, inputs: FieldValues) -> Any:
        return [json.loads(text)]


def find_tools(inputs: FieldValues) -> list[dspy.Tool]:
    """Return the tools among a call's inputs and their list items, without placeholder descriptions."""
    items = (item for value in inputs.values() for item in (value if isinstance(value, list) else [value]))
    return [remove_placeholder_descriptions(item) for item in items if isinstance(item, dspy.Tool)]


def remove_placeholder_descriptions(tool: dspy.Tool) -> dspy.Tool:
    """Return a copy of `tool` without DSPy's default argument description, `${name}`, which models copy."""
    args = {
        name: {key: value for key, value in schema.items() if (key, value) != ("description", f"${{{name}}}")}
        for name, schema in (tool.args or {}).items()
    }
    return tool.model_copy(update={"args": args})


def get_declared_form(field: FieldInfo) -> Form | None:
    """Return the form that is attached to a field's type with `Annotated`, if any."""
    return next((annotation for annotation in field.metadata if isinstance(annotation, Form)), None)


@lru_cache(maxsize=1024)
def get_field_validator(field: FieldInfo) -> TypeAdapter[Any]:
    """Return the pydantic validator of a field's type and constraints."""
    return TypeAdapter(field.rebuild_annotation())


@lru_cache(maxsize=1024)
def infer_output_form(field: FieldInfo, is_last: bool) -> Form:
    """Choose the form of an output field.

    Args:
        field: The output field.
        is_last: Whether it is the signature's last output. Only that one may span lines, because a line break ends
            the others.

    Returns:
        The declared form, or else the form of the field's type.
    """
    declared_form = get_declared_form(field)
    if declared_form:
        return declared_form
    if field.annotation is dspy.ToolCalls:
        return ToolCallForm()
    if field.annotation is dspy.Reasoning:
        return LineForm(max_tokens=128, may_be_cut=True)
    for candidate in (field.annotation, *get_args(field.annotation)):
        if isinstance(candidate, EnumType) and field.annotation in (candidate, candidate | None):
            members: tuple[Any, ...] = tuple(candidate.__members__.values())
            has_string_values = all(isinstance(member.value, str) for member in members)
            return ChoiceForm(options=members) if has_string_values else EnumNameForm(options=members)
    schema = _enumerate_ranges(_unwrap_optional(get_field_validator(field).json_schema()))
    match schema:
        case {"type": "boolean"}:
            return YesNoForm()
        case {"type": "integer" | "number", "enum": options} if field.metadata:
            return NumberRangeForm(options=tuple(options))
        case {"enum": options}:
            return ChoiceForm(options=tuple(options))
        case {"const": option}:
            return ChoiceForm(options=(option,))
        case {"type": "integer" | "number" as type_name}:
            minimum = schema.get("minimum", schema.get("exclusiveMinimum", -1))
            return NumberForm(is_integer=type_name == "integer", is_signed=minimum < 0)
        case {"type": "string", **keywords} if not keywords.keys() & {"pattern", "format"}:
            if is_last and not keywords.keys() & {"minLength", "maxLength"}:
                return Form()
            return LineForm(min_length=schema.get("minLength", 1), max_length=schema.get("maxLength"))
    return JsonForm(schema=json.dumps(schema))


@lru_cache(maxsize=256)
def _build_schema_pattern(schema: str) -> str:
    return f"(?:{build_regex_from_schema(schema, '[ ]?')})"


def _build_object_schema(properties: JsonSchema) -> JsonSchema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _unwrap_optional(schema: JsonSchema) -> JsonSchema:
    """Reduce an optional scalar to its type. If null is allowed, models choose it too often."""
    variants = [variant for variant in schema.get("anyOf", ()) if variant != {"type": "null"}]
    is_scalar = len(variants) == 1 and variants[0].get("type") in ("string", "boolean", "integer", "number")
    return variants[0] if is_scalar else schema


def _enumerate_ranges(schema: Any) -> Any:
    """Replace each closed numeric range with an enum of its integers or equal steps, since outlines ignores bounds."""
    if isinstance(schema, list):
        return [_enumerate_ranges(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") not in ("integer", "number"):
        return {key: _enumerate_ranges(value) for key, value in schema.items()}
    excluded_bounds = (schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum"))
    minimum = schema.get("minimum", excluded_bounds[0])
    maximum = schema.get("maximum", excluded_bounds[1])
    if minimum is None or maximum is None:
        return schema
    if schema["type"] == "number":
        steps = np.linspace(minimum, maximum, _FLOAT_RANGE_STEPS + 1).round(12).tolist()
        values = [int(step) if step.is_integer() else step for step in steps]
    elif maximum - minimum <= _MAX_ENUMERATED_INTEGERS:
        values = list(range(math.ceil(minimum), math.floor(maximum) + 1))
    else:
        return schema
    return {"type": schema["type"], "enum": [value for value in values if value not in excluded_bounds]}


def _format_schema_example(schema: JsonSchema, definitions: JsonSchema) -> str:
    """Format a schema as a short example, which small models follow better than the schema itself."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        remaining = {key: value for key, value in definitions.items() if key != name}  # ends a recursive model
        return _format_schema_example(definitions[name], remaining) if name in definitions else name
    if "properties" in schema:
        properties = schema["properties"].items()
        members = (f'"{name}": {_format_schema_example(value, definitions)}' for name, value in properties)
        return "{" + ", ".join(members) + "}"
    if "prefixItems" in schema:
        return "[" + ", ".join(_format_schema_example(item, definitions) for item in schema["prefixItems"]) + "]"
    if "items" in schema:
        return f"[{_format_schema_example(schema['items'], definitions)}, ...]"
    if "anyOf" in schema:
        return " or ".join(_format_schema_example(variant, definitions) for variant in schema["anyOf"])
    if "enum" in schema and schema.get("type") == "string":
        return " or ".join(map(json.dumps, schema["enum"]))
    return f"<{schema.get('description') or schema.get('type', 'value')}>"
