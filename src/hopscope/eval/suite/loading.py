"""Load everything that a suite file names, so that an error is found before any model is called."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from hopscope.config import Config
from hopscope.config_loading import merge_config_tables
from hopscope.errors import InputError, format_unknown_name
from hopscope.eval.comparison import read_scored_run
from hopscope.eval.hop_labels import apply_hop_labels
from hopscope.eval.program_inputs import resolve_input_columns
from hopscope.eval.scorer import build_scorer
from hopscope.eval.suite.grid import GridRun
from hopscope.eval.suite.naming import RunKey, format_directory_name
from hopscope.eval.suite.sampling import draw_sample
from hopscope.eval.suite.schema import BaselineSettings, GateSettings
from hopscope.eval.suite.suite_file import SuiteFile
from hopscope.eval.summary import format_group_name, match_columns
from hopscope.runtime.program_io import load_program
from hopscope.runtime.program_registry import validate_answering_program
from hopscope.runtime.runner import resolve_image_directory
from hopscope.runtime.session import get_current_config
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.question_reader import read_questions

logger = logging.getLogger(__name__)
HOPS = "hops"  # in `by`, the hop count instead of a metadata column


@dataclass(frozen=True)
class SuiteData:
    """A loaded data set.

    Attributes:
        options: Its arguments of `evaluate`.
        metrics: Each metric's resolved reference, by its text in the file. The first one scores the runs.
    """

    dataset: Dataset
    image_directory: Path
    options: dict[str, Any]
    metrics: dict[str, str]


class Suite:
    """A validated suite.

    Attributes:
        file: The suite file.
        data: The data sets by name.
        configs: The back ends by name.
        keys: The runs, in the order of the table.

    Raises:
        InputError: If anything that the file names is invalid. The message has the line and the key.
    """

    def __init__(self, path: Path) -> None:
        self.file = SuiteFile(path)
        self.settings = self.file.settings
        self.configs = {name: self._load_backend(name) for name in self.settings.backends}
        self.configs = self.configs or {"default": get_current_config()}
        self.data = {name: self._load_data(name) for name in self.settings.data}
        self.keys = [RunKey(*names) for names in product(self.data, self.configs, self.settings.programs)]
        for name in self.settings.programs:
            self._validate_program(name)
        for index, gate in enumerate(self.settings.gates):
            self._validate_gate(index, gate)

    def build_runs(self, directory: Path) -> list[GridRun]:
        """Build the runs of an invocation in `directory`, in order of execution."""
        runs = []
        for backend, data_name, program_name in product(self.configs, self.data, self.settings.programs):
            key = RunKey(data_name, backend, program_name)
            data = self.data[data_name]
            program, state = self._resolve_program(program_name)
            options = data.options | {"repeats": self.settings.repeats, "seed": self.settings.seed}
            run_directory = directory.joinpath(*map(format_directory_name, key))
            runs.append(GridRun(key, run_directory, data.dataset, program, self.configs[backend], options, state))
        return runs

    def select_runs(self, gate: GateSettings) -> list[RunKey]:
        """Return the runs to which a gate applies. A run is never compared with itself."""
        selectors = (gate.data, gate.backend, gate.program)
        keys = [
            key
            for key in self.keys
            if all(not names or name in names for name, names in zip(key, selectors, strict=True))
        ]
        return [key for key in keys if not gate.no_worse_than or get_baseline_key(key, gate.no_worse_than) != key]

    def match_gate_columns(self, gate: GateSettings, data_name: str) -> list[str]:
        """Return the gate's `by` without `hops`, spelled as in the data set."""
        dataset = self.data[data_name].dataset
        return match_columns([name for name in gate.by if name != HOPS], dataset.get_metadata_columns(), dataset.file)

    def _load_backend(self, name: str) -> Config:
        table = dict(self.settings.backends[name])
        base = table.pop("config", None)
        if base is not None:
            base = self.file.resolve_path(base) if str(base).endswith(".toml") else self.file.resolve_source(str(base))
        with self.file.locate_errors("backends", name):
            values = merge_config_tables(base, table)
            for role, model in Config.model_validate(values).get_models().items():
                if (model.backend == "local" or model.is_managed_server) and "model" in values.get(role, {}):
                    values[role]["model"] = self.file.resolve_source(model.model)
            grounder = values.get("grounder", {})
            resolvers = {
                "kind": self.file.resolve_reference,
                "model": self.file.resolve_source,
                "scene_graphs": self.file.resolve_path,
            }
            grounder.update({key: resolve(grounder[key]) for key, resolve in resolvers.items() if key in grounder})
            return Config.model_validate(values)

    def _load_data(self, name: str) -> SuiteData:
        settings = self.settings.data[name]
        file = self.file
        analysis = settings.analysis and file.resolve_path(settings.analysis)
        images = settings.images and file.resolve_path(settings.images)
        with file.locate_errors("data", name):
            dataset = read_questions(
                file.resolve_source(settings.path),
                task=settings.task and file.resolve_reference(settings.task),
                columns=settings.columns,
                answers=settings.answers and file.resolve_path(settings.answers),
                multiple_choice=settings.multiple_choice,
                limit=settings.limit,
            )
            dataset = apply_hop_labels(dataset, analysis)
            sample_size = settings.sample or settings.sample_per_hop
            if sample_size:
                dataset = draw_sample(dataset, sample_size, self.settings.seed, bool(settings.sample_per_hop))
        with file.locate_errors("data", name, "images"):
            image_directory = resolve_image_directory(dataset, images)
        with file.locate_errors("data", name, "by"):
            columns = match_columns(settings.by, dataset.get_metadata_columns(), dataset.file)
        metrics = {label: file.resolve_reference(label) for label in settings.metrics or self.settings.metrics}
        with file.locate_errors(*(("data", name, "metrics") if settings.metrics else ("metrics",))):
            for metric, config in product(metrics.values(), self.configs.values()):
                build_scorer(metric, config)
        options = {
            "images": images,
            "inputs": settings.inputs,
            "analysis": analysis,
            "by": columns,
            "metric": next(iter(metrics.values()), None),
        }
        return SuiteData(dataset, image_directory, options, metrics)

    def _resolve_program(self, name: str) -> tuple[str, str | None]:
        settings = self.settings.programs[name]
        return self.file.resolve_reference(settings.program), settings.state and self.file.resolve_path(settings.state)

    def _validate_program(self, name: str) -> None:
        with self.file.locate_errors("programs", name):
            module = load_program(*self._resolve_program(name))
            for data in self.data.values():
                validate_answering_program(module, data.dataset.multiple_choice)
        for data_name, data in self.data.items():
            with self.file.locate_errors("data", data_name, "inputs"):
                resolve_input_columns(data.dataset, data.options["inputs"], module)

    def _validate_gate(self, index: int, gate: GateSettings) -> None:
        """Validate a gate, and add its columns to those by which its data sets are summarized."""
        baseline = gate.no_worse_than
        known_names: Mapping[str, Collection[str]] = {
            "data": self.data,
            "backend": self.configs,
            "program": self.settings.programs,
        }
        for kind, known in known_names.items():
            with self.file.locate_errors("gates", index, kind):
                _validate_names(kind, getattr(gate, kind), known)
            baseline_name = getattr(baseline, kind, None)
            with self.file.locate_errors("gates", index, "no_worse_than", kind):
                _validate_names(kind, [baseline_name] if baseline_name else [], known)
        data_names = dict.fromkeys(key.data for key in self.select_runs(gate))
        with self.file.locate_errors("gates", index):
            if not data_names:
                raise InputError("the gate selects only its own baseline, so it would check nothing")
        if gate.min_accuracy and gate.min_accuracy < 1:
            logger.warning("%s: min_accuracy is in percent, and is %g", self.file.path, gate.min_accuracy)
        for data_name in data_names:
            data = self.data[data_name]
            with self.file.locate_errors("gates", index):
                if not any(sample.answers and sample.counted for sample in data.dataset.examples):
                    raise InputError(f"data set {data_name} has no gold answers; select others with `data`")
            with self.file.locate_errors("gates", index, "metric"):
                if gate.metric and not data.metrics:
                    raise InputError(f"data set {data_name} has no `metrics`; list {gate.metric} there")
                _validate_names("metric", [gate.metric] if gate.metric else [], data.metrics)
            with self.file.locate_errors("gates", index, "by"):
                columns = self.match_gate_columns(gate, data_name)
                lacks_hops = HOPS in gate.by and all(sample.hops is None for sample in data.dataset.examples)
                if lacks_hops and (gate.groups or not self.settings.data[data_name].analyze):
                    raise InputError(f"data set {data_name} has no hop counts; give it an `analysis`")
            data.options["by"] = list(dict.fromkeys([*data.options["by"], *columns]))
            with self.file.locate_errors("gates", index, "groups"):
                _validate_names("group", gate.groups, _list_groups(data.dataset, columns) if gate.groups else [])
            if baseline and baseline.run:
                with self.file.locate_errors("gates", index, "no_worse_than", "run"):
                    _validate_stored_baseline(Path(self.file.resolve_path(baseline.run)), data_name, data.dataset)


def get_baseline_key(key: RunKey, baseline: BaselineSettings) -> RunKey | None:
    """Return the run of the same invocation with which `key` is compared, or None if the baseline is elsewhere."""
    if not (baseline.program or baseline.backend):
        return None
    return RunKey(key.data, baseline.backend or key.backend, baseline.program or key.program)


def _validate_names(kind: str, names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(format_unknown_name(kind, name, known))


def _list_groups(dataset: Dataset, columns: list[str]) -> list[str]:
    """List the values of the one column in `columns`, or the hop counts if there is none."""
    if columns:
        return sorted({format_group_name(sample.metadata.get(columns[0])) for sample in dataset.examples})
    return sorted({str(sample.hops) for sample in dataset.examples if sample.hops is not None})


def _validate_stored_baseline(directory: Path, data_name: str, dataset: Dataset) -> None:
    stored_questions = {(answer.id, answer.question) for answer in read_scored_run(directory).answers}
    if not any((sample.id, sample.question) in stored_questions for sample in dataset.examples):
        raise InputError(f"{directory} shares no question with data set {data_name}; select its data set with `data`")
