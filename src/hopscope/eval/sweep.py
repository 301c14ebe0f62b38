"""Evaluate several programs under several configs, and compare each with the first program."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, cast

from hopscope.backends.response_scope import use_response_scope
from hopscope.config import Config
from hopscope.core.records import EvaluationSummary
from hopscope.data.files import format_json
from hopscope.data.output_files import validate_output_path, write_output
from hopscope.eval.comparison import read_scored_run
from hopscope.eval.suite.grid import GridRun, compute_change, execute_grid
from hopscope.eval.suite.naming import RunKey, build_directory_names, get_program_label
from hopscope.runtime.program_io import Program, load_program
from hopscope.runtime.session import get_current_config
from hopscope.tasks.question_reader import ReadOptions, read_questions


class SweepRow(EvaluationSummary):
    """The summary of one run of a sweep.

    `change` is its `RunComparison` with the first program on the same back end, without the lists of questions. It is
    None for the first program, and for a run without scores.
    """

    backend: str
    program: str
    run: str
    change: dict[str, Any] | None


class SweepResult(TypedDict):
    """The content of `sweep.json`."""

    rows: list[SweepRow]


@use_response_scope()
def sweep(
    data: Any,
    *,
    programs: Sequence[Program],
    out: str | Path,
    configs: Mapping[str, Config] | None = None,
    **options: Any,
) -> SweepResult:
    """Evaluate each program under each config. A model is loaded once, and unloaded when no later config names it.

    Args:
        data: Anything that `read_questions` reads.
        programs: The programs. The first is the baseline.
        out: The directory for `sweep.json`, and for each run as `CONFIG/PROGRAM`.
        configs: The configs by name. The default is the active config.
        **options: The options of `evaluate`.

    Returns:
        One row for each run. Verdicts are corrected for the number of comparisons.

    Raises:
        InputError: If a program cannot be loaded, or two programs or configs have the same name.
    """
    result_file = validate_output_path(Path(out, "sweep.json"))
    configs = configs or {"default": get_current_config()}
    program_names = build_directory_names(map(get_program_label, programs))
    backend_names = build_directory_names(configs)
    for program in programs:  # fail before the first run
        load_program(program)
    read_options = {name: options.pop(name) for name in ReadOptions.__optional_keys__ if name in options}
    dataset = read_questions(data, **read_options)
    runs = [
        GridRun(RunKey(dataset.file.name, backend, name), Path(out, backend, name), dataset, program, config, options)
        for backend, config in zip(backend_names, configs.values(), strict=True)
        for name, program in zip(program_names, programs, strict=True)
    ]
    execute_grid(runs)
    comparison_count = len(runs) - len(configs)
    rows = []
    for run in runs:
        baseline_directory = Path(out, run.key.backend, program_names[0])
        change = None
        if run.summary and run.summary["n"] and run.directory != baseline_directory:
            baseline = read_scored_run(baseline_directory)
            change = compute_change(baseline, read_scored_run(run.directory), run.summary["by"], comparison_count)
        names = {"backend": run.key.backend, "program": run.key.program, "run": str(run.directory)}
        rows.append(cast(SweepRow, {**names, **(run.summary or {}), "change": change}))
    result = SweepResult(rows=rows)
    write_output(result_file, format_json(result))
    return result
