"""Read the scores of an invocation's runs by each metric, and build the rows of its table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from hopscope.core.records import EvaluationSummary
from hopscope.eval.comparison import ScoredRun, read_scored_run
from hopscope.eval.results import Summary
from hopscope.eval.score import score
from hopscope.eval.suite.grid import GridRun, compute_change
from hopscope.eval.suite.loading import Suite
from hopscope.eval.suite.naming import RunKey
from hopscope.eval.suite.records import SuiteRow


class InvocationResults:
    """The executed runs of one invocation. Each directory is read once, and scored once by each metric."""

    def __init__(self, suite: Suite, runs: Sequence[GridRun]) -> None:
        self.suite = suite
        self.runs = {run.key: run for run in runs}
        self._scored_runs: dict[Path, ScoredRun] = {}
        self._rescored_summaries: dict[tuple[Path, str], Summary] = {}

    def get_summary(self, key: RunKey, metric: str | None = None) -> EvaluationSummary | None:
        """Return a run's summary by one of its data set's `metrics`, or None if the run stopped."""
        run = self.runs[key]
        if run.summary and metric and self._is_other_metric(key, metric):
            return cast(EvaluationSummary, self._rescore_run(key, run.directory, metric))
        return run.summary

    def read_scores(self, key: RunKey, directory: Path, metric: str | None = None) -> ScoredRun:
        """Read the run `key`, or a baseline of it, from `directory`, with the scores of one of its `metrics`."""
        if directory not in self._scored_runs:
            self._scored_runs[directory] = read_scored_run(directory)
        run = self._scored_runs[directory]
        if not (metric and self._is_other_metric(key, metric)):
            return run
        scores = {row["id"]: row["score"] for row in self._rescore_run(key, directory, metric).rows}
        answers = [
            answer.model_copy(update={"score": scores[answer.id]}) for answer in run.answers if answer.id in scores
        ]
        manifest = run.setup.manifest.copy()
        manifest["metric"] = metric
        return replace(run, answers=answers, setup=run.setup._replace(manifest=manifest))

    def build_rows(self) -> list[SuiteRow]:
        """Build a row for each run. Its verdicts are corrected for all comparisons in the table."""
        first_key = self.suite.keys[0]
        baselines = {
            key: (key._replace(program=first_key.program), key._replace(backend=first_key.backend))
            for key in self.suite.keys
        }
        comparison_count = sum(baseline != key for key, pair in baselines.items() for baseline in pair)
        rows = []
        for key, (program_baseline, backend_baseline) in baselines.items():
            run = self.runs[key]
            other_summaries = {
                label: self.get_summary(key, label) for label in list(self.suite.data[key.data].metrics)[1:]
            }
            row = SuiteRow(
                data=key.data,
                backend=key.backend,
                program=key.program,
                run=str(run.directory),
                summary=run.summary,
                error=run.error,
                other_metrics={label: summary["accuracy"] for label, summary in other_summaries.items() if summary},
                program_change=self._compare_runs(self.runs[program_baseline], run, comparison_count),
                backend_change=self._compare_runs(self.runs[backend_baseline], run, comparison_count),
            )
            rows.append(row)
        return rows

    def _compare_runs(self, baseline: GridRun, run: GridRun, comparison_count: int) -> dict[str, Any] | None:
        if baseline is run or not (baseline.summary and run.summary and run.summary["n"]):
            return None
        if baseline.summary["metric"] != run.summary["metric"]:  # two back ends with different judges
            return None
        before = self.read_scores(baseline.key, baseline.directory)
        return compute_change(before, self.read_scores(run.key, run.directory), run.summary["by"], comparison_count)

    def _is_other_metric(self, key: RunKey, metric: str) -> bool:
        return metric != next(iter(self.suite.data[key.data].metrics))

    def _rescore_run(self, key: RunKey, directory: Path, metric: str) -> Summary:
        if (directory, metric) not in self._rescored_summaries:
            data = self.suite.data[key.data]
            self._rescored_summaries[directory, metric] = score(
                self.runs[key].dataset,
                directory,
                metric=data.metrics[metric],
                by=data.options["by"],
                config=self.runs[key].config,
                partial=directory != self.runs[key].directory,
            )
        return self._rescored_summaries[directory, metric]
