"""Define the base class of the tables in a config, a suite file or a training preset."""

from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, model_validator

from hopscope.errors import format_unknown_name


class ConfigSection(BaseModel):
    """An immutable config table. It rejects an unknown key or literal value, and suggests the closest valid one."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _validate_names(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        normalized = {}
        for name, value in values.items():
            if name not in cls.model_fields:
                raise ValueError(format_unknown_name("setting", name, cls.model_fields))
            annotation = cls.model_fields[name].annotation
            if get_origin(annotation) is Literal:
                value = str(value).lower()
                if value not in get_args(annotation):
                    raise ValueError(format_unknown_name(name, value, get_args(annotation)))
            normalized[name] = value
        return normalized
