"""Read the trials' results on one split of the questions, and compare two trials on it."""

from collections.abc import Mapping
from typing import NamedTuple

from hopscope.core.records import RunManifest
from hopscope.core.sample import Sample
from hopscope.eval.paired_results import ScoredAnswer, compare_answers, compare_groups
from hopscope.eval.program_diff import RunSetup, diff_runs
from hopscope.ui.records import ChangeView, RunView
from hopscope.ui.report.groups import index_groups
from hopscope.ui.report.ranking import build_change_view, build_run_view
from hopscope.ui.report.word_diff import build_diff_view
from hopscope.ui.workbench.backend_options import DEFAULT_BACKEND_NAME
from hopscope.ui.workbench.targets import AnswerTarget
from hopscope.ui.workbench.trial_store import TrialStore, get_results_version, read_cached_rows


class TrialView(RunView):
    """One row of the table of trials.

    Attributes:
        version: Changes whenever the trial's results do.
        canResume: Whether it has unfinished or failed questions that can still be run.
        canDiagnose: Whether it is finished, and has no diagnosis yet.
    """

    version: str
    canResume: bool
    canDiagnose: bool


class TrialRun(NamedTuple):
    """One trial's results on one split. `manifest` is None if it has not started."""

    view: TrialView
    manifest: RunManifest | None
    answers: list[ScoredAnswer]
    row_count: int


class SplitResults:
    """The questions of one split, with each trial's results attached.

    Args:
        target: The data set and what is tuned on it.
        store: The trials.
        samples: The split's questions by id.
        is_holdout: Whether it is the holdout split.
    """

    def __init__(
        self, target: AnswerTarget, store: TrialStore, samples: Mapping[str, Sample], is_holdout: bool
    ) -> None:
        self.questions = {sample.id: target.build_question_view(sample) for sample in samples.values()}
        self._target = target
        self._store = store
        self._samples = samples
        self._is_holdout = is_holdout
        self._runs: dict[str, TrialRun] = {}

    def read_run(self, trial: str) -> TrialRun:
        """Return the results of `trial`, which are read again only if its files have changed."""
        version = get_results_version(self._store.get_run_directory(trial, self._is_holdout))
        if trial not in self._runs or self._runs[trial].view["version"] != version:
            self._runs[trial] = self._load_run(trial, version)
        return self._runs[trial]

    def compare_runs(self, baseline: TrialRun, run: TrialRun, comparison_count: int, by_group: bool) -> ChangeView:
        """Compare two trials on the questions that they share.

        Args:
            baseline: The trial before the change.
            run: The trial after it.
            comparison_count: The number of comparisons that are read together.
            by_group: Whether to also give the change on each group.

        Returns:
            The change, or the reason why there is none.
        """
        if baseline.manifest is None or run.manifest is None:
            unstarted_run = baseline if baseline.manifest is None else run
            return ChangeView(error=f"{unstarted_run.view['name']} has no results yet.")
        diff = diff_runs(RunSetup(baseline.manifest, {}), RunSetup(run.manifest, {}))
        unfinished = (baseline.view["unfinished"], run.view["unfinished"])
        comparison = compare_answers(baseline.answers, run.answers, unfinished, comparison_count=comparison_count)
        if comparison is None:
            return ChangeView(diff=build_diff_view(diff), error="They share no scored question yet.")
        if baseline.view["metric"] != run.view["metric"]:
            return ChangeView(diff=build_diff_view(diff), error="They have different metrics.")
        group_index = index_groups(self.questions.values()) if by_group else {}
        groups = compare_groups(baseline.answers, run.answers, group_index, unfinished, comparison_count)
        return build_change_view(comparison, diff, groups)

    def _load_run(self, trial: str, version: str) -> TrialRun:
        run_directory = self._store.get_run_directory(trial, self._is_holdout)
        rows = {row["id"]: row for row in read_cached_rows(run_directory) if row["id"] in self._samples}
        answers = []
        for question_id, question in self.questions.items():
            question["results"].pop(trial, None)  # resuming drops the failed rows
            if question_id in rows:
                result = self._target.build_result_view(rows[question_id], self._samples[question_id])
                question["results"][trial] = {**result, "calls": None}  # the page fetches prompts separately
                if result["score"] is not None:
                    answers.append(ScoredAnswer.model_validate({**question, **result}))
        manifest = self._store.read_manifest(trial, self._is_holdout)
        record = self._store.read_record(trial)
        view = build_run_view(
            trial, run_directory, manifest or RunManifest(format_version=0), list(self.questions.values())
        )
        backend_name = self._store.get_backend_name(trial)
        view["data"] = "" if backend_name == DEFAULT_BACKEND_NAME else backend_name
        if self._is_holdout or record:
            question_count = len(record.question_ids if record and not self._is_holdout else self._samples)
            view["unfinished"] = question_count - len(rows)
        if manifest and manifest.get("command") == "analyze":
            view["program"] = "ktprompt"
            view["metric"] = "triplet F1"
        is_diagnosable = self._target.can_diagnose and view["n"] > view["errors"] and not view["causes"]
        trial_view = TrialView(
            **view,
            version=version,
            canResume=bool(record and (view["unfinished"] or view["errors"])),
            canDiagnose=bool(record and is_diagnosable and not view["unfinished"]),
        )
        return TrialRun(trial_view, manifest, answers, len(rows))
