"""Build the JSON state that the workbench page displays: questions, trial scores, comparisons and job progress."""

import random
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import TypedDict

from hopscope.core.sample import Sample
from hopscope.data.embedded_images import resolve_image_path
from hopscope.data.json_files import read_json
from hopscope.eval.diagnosis.diagnose import PROBES_DIRECTORY_NAME
from hopscope.tuning.records import TuningProgress
from hopscope.ui.records import ChangeView, DiffEntry, GroupingView, QuestionView, RankingView, ResultView
from hopscope.ui.report.groups import assign_groups, build_grouping_view, estimate_run_accuracy
from hopscope.ui.report.ranking import rank_runs
from hopscope.ui.report.word_diff import build_diff_view
from hopscope.ui.workbench.background_job import Job, JobKind, JobStatus
from hopscope.ui.workbench.service import WorkbenchService
from hopscope.ui.workbench.split_results import SplitResults, TrialRun, TrialView
from hopscope.ui.workbench.trial_store import read_cached_rows

_DEFAULT_SAMPLE_SIZE = 100
_SAMPLES_PER_IMAGE = 10
_MAX_TUNED_FRACTION = 0.1  # a score on questions of which more were tuned on gets no verdict


class InitialState(TypedDict):
    """The data embedded in the page. `sampleIds` is the default subset, and `hint` suggests a first edit."""

    isLive: bool
    title: str
    backends: list[str]
    sampleIds: list[str]
    questions: list[QuestionView]
    notes: list[str]
    hint: str | None


class _JobView(TypedDict):
    """The running job, or the last one. It has finished `done` of `total` questions, unless it is optimizing."""

    kind: JobKind
    trial: str | None
    status: JobStatus
    error: str | None
    done: int
    total: int
    stages: list[str]
    tuning: TuningProgress | None


class _StepView(TypedDict):
    change: str
    diff: list[DiffEntry]


class _OptimizationView(TypedDict):
    """The result of the last `optimize`. `trial` is None if it left the program unchanged."""

    trial: str | None
    verdict: str
    conclusion: str
    steps: list[_StepView]


class _HoldoutResult(TypedDict):
    """A trial's score and its change from the baseline, without the `failedCount` questions that failed in either."""

    run: TrialView
    change: ChangeView | None
    failedCount: int


class _HoldoutState(TypedDict):
    size: int
    evaluationCount: int
    result: _HoldoutResult | None


class PolledState(RankingView):
    """The state that changes while the page is open."""

    groupings: list[GroupingView]
    job: _JobView | None
    jobCount: int
    optimization: _OptimizationView | None
    holdout: _HoldoutState


class WorkbenchView:
    """Reads trial results from disk for the page. Holdout questions are exposed only as aggregate scores.

    Args:
        service: The workbench.
        hint: A first edit to suggest.
    """

    def __init__(self, service: WorkbenchService, hint: str | None) -> None:
        self._service = service
        self._hint = hint
        self._store = service.store
        self._tuning = SplitResults(service.target, service.store, service.samples, is_holdout=False)
        self._holdout = SplitResults(service.target, service.store, service.holdout_samples, is_holdout=True)
        self._questions = list(self._tuning.questions.values())
        self._groupings = assign_groups(self._questions)
        for question in self._questions:
            files = [resolve_image_path(service.target.image_directory, name) for name in question["images"]]
            question["imageIds"] = [service.images.register_file(file) for file in files]

    def build_initial_state(self) -> InitialState:
        """Return the state that is constant while the page is open."""
        return InitialState(
            isLive=True,
            title=f"{self._service.target.dataset.file.name} · {self._store.directory}",
            backends=self._service.backends.names,
            sampleIds=_select_default_sample(self._service.samples),
            questions=[{**question, "results": {}} for question in self._questions],
            notes=[],
            hint=self._hint,
        )

    def list_results(self, trial: str, offset: int) -> list[ResultView]:
        """Return the results of `trial` in order of completion, without the first `offset`."""
        samples = self._service.samples
        rows = [row for row in read_cached_rows(self._store.get_run_directory(trial)) if row["id"] in samples]
        target = self._service.target
        return [{**target.build_result_view(row, samples[row["id"]]), "id": row["id"]} for row in rows[offset:]]

    def build_polled_state(self, selected_trial: str, baseline_trial: str) -> PolledState:
        """Compare every trial with a baseline, and report the current job.

        Args:
            selected_trial: The trial to chart. An unknown name selects the latest trial.
            baseline_trial: The baseline. An unknown name selects the first complete, unbiased trial.

        Returns:
            The state for one poll.
        """
        # Copy the job before reading the rows, so that a job reported as finished has all of its rows.
        job_count = self._service.job_runner.job_count
        job = self._service.job_runner.job and replace(self._service.job_runner.job)
        running_job = job if job and job.status == "running" else None
        runs = {trial: self._tuning.read_run(trial) for trial in self._store.list_trials()}
        for trial, run in runs.items():
            run.view["isRunning"] = bool(running_job and (running_job.kind, running_job.trial) == ("trial", trial))
        if selected_trial not in runs:
            selected_trial = next(reversed(runs), "")
        if baseline_trial not in runs:
            baseline_trial = self._select_default_baseline(runs)
        other_runs = {trial: run for trial, run in runs.items() if trial != baseline_trial}
        # A biased trial gets no verdict, so it does not widen the other trials' intervals.
        comparison_count = max(1, sum(not self._describe_bias(run, run.view["n"]) for run in other_runs.values()))
        changes = {
            trial: self._compare_trials(runs[baseline_trial], run, comparison_count, by_group=trial == selected_trial)
            for trial, run in other_runs.items()
        }
        charted_trials = [trial for trial in runs if trial in (selected_trial, baseline_trial)]
        return PolledState(
            runs=rank_runs([run.view for run in runs.values()], changes, baseline_trial),
            changes={baseline_trial: changes},
            run=selected_trial,
            against=baseline_trial,
            groupings=[build_grouping_view(self._questions, grouping, charted_trials) for grouping in self._groupings],
            job=self._build_job_view(job, runs) if job else None,
            jobCount=job_count,
            optimization=self._read_optimization(),
            holdout=_HoldoutState(
                size=len(self._holdout.questions),
                evaluationCount=len(self._store.holdout_evaluations),
                result=self._build_holdout_result(selected_trial, baseline_trial),
            ),
        )

    def _select_default_baseline(self, runs: Mapping[str, TrialRun]) -> str:
        for trial, run in runs.items():
            is_complete = run.view["n"] > run.view["errors"] and not run.view["unfinished"]
            if is_complete and not self._store.is_selected_by_result(trial):
                return trial
        return next(iter(runs), "")

    def _compare_trials(self, baseline: TrialRun, run: TrialRun, comparison_count: int, by_group: bool) -> ChangeView:
        """Compare two trials outside the holdout split, and withhold the verdicts if their questions are biased."""
        change = self._tuning.compare_runs(baseline, run, comparison_count, by_group)
        if "error" in change:
            return change
        bias_warning = self._describe_bias(baseline, change["n"]) or self._describe_bias(run, change["n"])
        if bias_warning:
            change["biasWarning"] = bias_warning
            group_changes = [group for groups in change["groups"].values() for group in groups.values()]
            for scoped_change in (change, *group_changes):
                scoped_change["verdict"] = None
        return change

    def _describe_bias(self, run: TrialRun, question_count: int) -> str | None:
        """Explain why the score of `run` on `question_count` of its questions is biased, or return None."""
        if self._store.is_selected_by_result(run.view["name"]):
            return "The questions were chosen by their results. Run the sample."
        if run.view["tunedOn"] > _MAX_TUNED_FRACTION * question_count:
            return "Many of these questions were tuned on. Check the trial on the holdout split."
        return None

    def _count_job_questions(self, job: Job, runs: Mapping[str, TrialRun]) -> tuple[int, int]:
        """Return the number of questions that a running job has finished, and their total."""
        if job.trial is None or job.trial not in runs or job.status != "running":
            return 0, 0
        run = self._holdout.read_run(job.trial) if job.kind == "holdout" else runs[job.trial]
        if job.kind == "diagnosis":
            probe_rows = read_cached_rows(self._store.get_run_directory(job.trial) / PROBES_DIRECTORY_NAME)
            return len(probe_rows), run.view["n"] - run.view["errors"]
        return run.row_count, run.row_count + run.view["unfinished"]

    def _build_job_view(self, job: Job, runs: Mapping[str, TrialRun]) -> _JobView:
        done_count, total_count = self._count_job_questions(job, runs)
        return _JobView(
            kind=job.kind,
            trial=job.trial,
            status=job.status,
            error=job.error,
            done=done_count,
            total=total_count,
            stages=list(job.stages),
            tuning=job.progress,
        )

    def _read_optimization(self) -> _OptimizationView | None:
        if not self._service.optimization_file.exists():
            return None
        result = read_json(self._service.optimization_file)
        steps = [_StepView(change=step["change"], diff=build_diff_view(step["diff"])) for step in result["steps"]]
        return _OptimizationView(
            trial=result["trial"], verdict=result["verdict"], conclusion=result["conclusion"], steps=steps
        )

    def _build_holdout_result(self, trial: str, baseline_trial: str) -> _HoldoutResult | None:
        """Return None unless both trials have finished on the holdout split."""
        if not {trial, baseline_trial} <= set(self._store.holdout_evaluations):
            return None
        runs = [self._holdout.read_run(name) for name in (baseline_trial, trial)]
        if any(run.view["unfinished"] for run in runs):
            return None
        failed_ids = {answer.id for run in runs for answer in run.answers if answer.error}
        # A failed question counts as not run: it is left out of the figures, and the verdict must hold without it.
        baseline, run = (
            run._replace(
                view={**run.view, "unfinished": len(failed_ids)},
                answers=[answer for answer in run.answers if answer.id not in failed_ids],
            )
            for run in runs
        )
        questions = [question for question in self._holdout.questions.values() if question["id"] not in failed_ids]
        comparison_count = len(self._store.holdout_evaluations) - 1
        is_compared = trial != baseline_trial and run.answers
        return _HoldoutResult(
            run={**run.view, **estimate_run_accuracy(questions, trial)},
            change=self._holdout.compare_runs(baseline, run, comparison_count, by_group=False) if is_compared else None,
            failedCount=len(failed_ids),
        )


def _select_default_sample(samples: Mapping[str, Sample]) -> list[str]:
    """Return a fixed random subset, so that trials are paired. It favors questions that share a (cached) image."""
    ids_by_cluster = defaultdict(list)
    for sample in samples.values():
        ids_by_cluster[sample.cluster].append(sample.id)
    rng = random.Random(0)
    preferred_ids = []
    remaining_ids = []
    for cluster_ids in rng.sample(list(ids_by_cluster.values()), len(ids_by_cluster)):
        shuffled_ids = rng.sample(cluster_ids, len(cluster_ids))
        preferred_ids += shuffled_ids[:_SAMPLES_PER_IMAGE]
        remaining_ids += shuffled_ids[_SAMPLES_PER_IMAGE:]
    return [*preferred_ids, *remaining_ids][:_DEFAULT_SAMPLE_SIZE]
