"""The schema of a suite file. docs/reference/suites.md describes each key."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from hopscope.config_section import ConfigSection
from hopscope.errors import InputError, format_unknown_name
from hopscope.eval.suite.naming import build_directory_names, get_program_label

EARLIER_INVOCATIONS = ("previous", "last_passed")
_FILE_SUFFIX = re.compile(r"\.(toml|jsonl|csv|tsv|xlsx|parquet)$")


def _convert_to_names(value: Any) -> Any:
    """Accept one name for a list of them, and an integer, such as a hop count, for a name."""
    items = value if isinstance(value, list) else [value]
    return [str(item) if type(item) is int else item for item in items]


def _expand_shorthand(key: str) -> BeforeValidator:
    """Accept a string for a table that has only `key`."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


Names = Annotated[list[str], BeforeValidator(_convert_to_names), Field(min_length=1)]


class AnalysisSettings(ConfigSection):
    """An analysis that each invocation runs. `apcot` needs the images, so it always classifies its steps."""

    paths: Literal["program", "ktprompt", "apcot"]
    step_types: bool = Field(default=False, strict=True)


class DataSettings(ConfigSection):
    """One data set, with the options of `eval` that concern it, its sample size and its analysis."""

    model_config = ConfigDict(str_min_length=1)

    path: str
    images: str | None = None
    task: str | None = None
    columns: dict[str, str | list[str]] | None = None
    answers: str | None = None
    multiple_choice: bool = Field(default=False, strict=True)
    limit: int | None = Field(default=None, ge=1, strict=True)
    analysis: str | None = None
    inputs: Names = Field(default_factory=list)
    by: Names = Field(default_factory=list)
    metrics: Names = Field(default_factory=list)
    sample: int | None = Field(default=None, ge=1, strict=True)
    sample_per_hop: int | None = Field(default=None, ge=1, strict=True)
    analyze: Annotated[AnalysisSettings, _expand_shorthand("paths")] | None = None

    @model_validator(mode="after")
    def _validate_one_sample(self) -> Self:
        if self.sample and self.sample_per_hop:
            raise ValueError("a data set takes either `sample` or `sample_per_hop`")
        return self


class ProgramSettings(ConfigSection):
    """One program, as `--program` and `--state`."""

    program: str
    state: str | None = None


class BaselineSettings(ConfigSection):
    """What a run is compared with: a run of this invocation, a stored `run`, or itself in an earlier `invocation`."""

    program: str | None = None
    backend: str | None = None
    run: str | None = None
    invocation: str | None = None

    @model_validator(mode="after")
    def _validate_one_kind(self) -> Self:
        if self.invocation is not None and self.invocation not in EARLIER_INVOCATIONS:
            message = format_unknown_name("baseline", self.invocation, EARLIER_INVOCATIONS)
            raise ValueError(f'{message} Any other baseline is a table, such as {{program = "direct"}}')
        if sum(map(bool, (self.program or self.backend, self.run, self.invocation))) != 1:
            raise ValueError("a baseline needs either `run`, or one or both of `program` and `backend`")
        return self


class GateSettings(ConfigSection):
    """One condition on each run that `data`, `backend` and `program` select. An empty selector selects all."""

    name: str | None = None
    data: Names = Field(default_factory=list)
    backend: Names = Field(default_factory=list)
    program: Names = Field(default_factory=list)
    metric: str | None = None
    by: Names = Field(default_factory=list)
    groups: Names = Field(default_factory=list)
    min_accuracy: float | None = Field(default=None, ge=0, le=100, strict=True)
    no_worse_than: Annotated[BaselineSettings, _expand_shorthand("invocation")] | None = None

    @model_validator(mode="after")
    def _validate_condition(self) -> Self:
        if (self.min_accuracy is None) == (self.no_worse_than is None):
            raise ValueError("a gate needs exactly one of `min_accuracy` and `no_worse_than`")
        if self.groups and len(self.by) != 1:
            raise ValueError(f"`groups` needs exactly one column in `by`, got {len(self.by)}")
        return self


class SuiteSettings(ConfigSection):
    """A whole suite file. A back end is a config's tables, over those of the file or preset that `config` names."""

    data: dict[str, Annotated[DataSettings, _expand_shorthand("path")]]
    programs: dict[str, Annotated[ProgramSettings, _expand_shorthand("program")]] = Field(
        default_factory=lambda: {"direct": ProgramSettings(program="direct")}
    )
    backends: dict[str, Annotated[dict[str, Any], _expand_shorthand("config")]] = Field(default_factory=dict)
    metrics: Names = Field(default_factory=list)
    repeats: int = Field(default=1, ge=1, strict=True)
    seed: int = Field(default=0, ge=0, strict=True)
    max_errors: int = Field(default=0, ge=0, strict=True)
    gates: list[GateSettings] = Field(default_factory=list)

    @field_validator("data", "programs", "backends", mode="before")
    @classmethod
    def _name_entries(cls, entries: Any) -> Any:
        """Check that each entry has its own directory. An entry of a list is named after its last path component."""
        if isinstance(entries, list) and all(isinstance(entry, str) for entry in entries):
            names = [_FILE_SUFFIX.sub("", get_program_label(entry)) for entry in entries]
            entries_by_name = dict(zip(names, entries, strict=True))
        elif isinstance(entries, dict):
            names = list(entries)
            entries_by_name = entries
        else:
            raise ValueError("expected a table of named entries, or a list of strings")
        try:
            build_directory_names(names)
        except InputError as error:
            raise ValueError(str(error)) from None
        return entries_by_name
