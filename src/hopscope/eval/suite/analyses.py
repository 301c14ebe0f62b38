"""Run the analyses of a suite's data sets, and give their hop counts to the runs of those that have none."""

import logging
from collections.abc import Sequence
from pathlib import Path

from hopscope.errors import CostLimitError, HopscopeError, RunDirectoryError, format_error
from hopscope.eval.analysis.analyze import analyze
from hopscope.eval.hop_labels import apply_hop_labels
from hopscope.eval.suite.grid import GridRun
from hopscope.eval.suite.loading import Suite
from hopscope.eval.suite.naming import format_directory_name
from hopscope.eval.suite.records import SuiteAnalysis

logger = logging.getLogger(__name__)
_DIRECTORY_NAME = "@analysis"  # no back end's directory has this name


def execute_analyses(suite: Suite, directory: Path, runs: Sequence[GridRun]) -> list[SuiteAnalysis]:
    """Analyze each data set that has `analyze`, on the first back end.

    Args:
        suite: The suite.
        directory: The invocation's directory.
        runs: Its runs, which have not started. They get the hop counts, or the error if their analysis stops.

    Returns:
        The analyses that finished.
    """
    analyses = []
    for name, data in suite.data.items():
        settings = suite.settings.data[name].analyze
        if settings is None:
            continue
        data_runs = [run for run in runs if run.key.data == name]
        out = directory / format_directory_name(name) / _DIRECTORY_NAME
        images = data.image_directory if settings.step_types or settings.paths == "apcot" else None
        try:
            summary = analyze(data.dataset, paths=settings.paths, out=out, images=images, config=data_runs[0].config)
        except (RunDirectoryError, CostLimitError):
            raise
        except HopscopeError as error:
            logger.warning("The analysis of %s stopped: %s", name, error)
            for run in data_runs:
                run.error = f"its analysis stopped: {format_error(error)}"
            continue
        analyses.append(SuiteAnalysis(data=name, run=str(out), summary=summary))
        if all(sample.hops is None for sample in data.dataset.examples):
            labeled_dataset = apply_hop_labels(data.dataset, out)
            for run in data_runs:
                run.dataset = labeled_dataset
                run.options = {**run.options, "analysis": out}
    return analyses
