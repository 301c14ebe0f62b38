"""Run one optimizer on a data set's samples: `auto`, or one of DSPy's, whose result is selected in the same way."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dspy

from hopscope.backends.adapter import ConstrainedAdapter
from hopscope.backends.concurrency import parallel_map
from hopscope.backends.models import language_model
from hopscope.config import Config
from hopscope.core.sample import Sample
from hopscope.errors import InputError
from hopscope.predict.predictor import scoring_mode
from hopscope.tuning.auto.optimizer import Auto
from hopscope.tuning.budget import track_budget
from hopscope.tuning.candidates import Candidate, TuningExample, interleave_clusters
from hopscope.tuning.dspy_optimizers import CompileContext, OptimizerSpec
from hopscope.tuning.objectives import AnswerObjective, Objective
from hopscope.tuning.race import FINAL_STAGE, Race
from hopscope.tuning.records import SearchSummary
from hopscope.tuning.split import ImageSplitter
from hopscope.tuning.summary import SearchResult, build_step, summarize_race
from hopscope.tuning.trials import ProgressCallback, SearchBudget, open_trial_runner

_MAX_AUTO_SAMPLES = 6000
_BUDGET_RUNS_PER_GENERATED_DEMO = 8  # Limits the samples when each of them costs a model call.
_MAX_FOLD_SAMPLES = 400  # The samples that score one result of a DSPy optimizer.
# Under a limit on time or dollars, a DSPy optimizer is planned for this fraction at the starting program's rates. Its
# demos make later runs dearer, so it may go on until the second fraction. The rest scores its result.
_PLANNED_FRACTION = 0.3
_COMPILE_FRACTION = 0.7


@dataclass(frozen=True)
class SearchOptions:
    """The arguments of `optimize` that control the search, with defaults filled in."""

    budget: int
    minutes: float | None
    dollars: float | None
    shots: int
    max_cost: float
    keep_any: bool
    seed: int
    on_progress: ProgressCallback | None


@dataclass(frozen=True)
class SearchProblem:
    """What is optimized.

    Attributes:
        student: The starting program.
        objective: Builds and scores the examples.
        splitter: Holds the samples outside the holdout split.
        config: Provides the teacher and reflection models.
    """

    student: dspy.Module
    objective: Objective
    splitter: ImageSplitter
    config: Config


@dataclass(frozen=True)
class SampleSearch:
    """A search result, with the samples that it used.

    Attributes:
        result: The result.
        run_count: The number of program runs that count against the budget.
        samples_by_example: The sample of each example in the result's race.
        train_samples: The samples that the optimizer learned from.
        validation_samples: The samples that scored a candidate.
    """

    result: SearchResult
    run_count: int
    samples_by_example: dict[TuningExample, Sample]
    train_samples: list[Sample]
    validation_samples: list[Sample]


def run_auto_search(problem: SearchProblem, options: SearchOptions) -> SampleSearch:
    """Tune a program with `Auto`.

    Args:
        problem: The program, objective and samples.
        options: The limits of the search.

    Returns:
        The result.

    Raises:
        InputError: There are too few images, or the budget is too small.
    """
    objective = problem.objective
    sample_count = _MAX_AUTO_SAMPLES
    if objective.needs_model_for_demos:
        sample_count = options.budget // _BUDGET_RUNS_PER_GENERATED_DEMO
    samples = problem.splitter.take_samples(sample_count, max_image_fraction=1, samples_per_image=40)
    demos = parallel_map(objective.build_demo, samples)
    examples = [demo or objective.build_example(sample) for demo, sample in zip(demos, samples, strict=True)]
    optimizer = Auto(
        objective.score_prediction,
        budget=options.budget,
        minutes=options.minutes,
        dollars=options.dollars,
        shots=options.shots,
        max_cost=options.max_cost,
        reflection=_build_reflection_lm(problem.config),
        seed=options.seed,
        on_progress=options.on_progress,
        explain_failures=objective.explain_failures if isinstance(objective, AnswerObjective) else None,
    )
    optimizer.compile(problem.student, trainset=examples)
    race = optimizer.result.race
    samples_by_identity = dict(zip(map(id, examples), samples, strict=True))
    samples_by_example = {example: samples_by_identity[id(example.example)] for example in race.examples}
    scored_samples = [sample for example, sample in samples_by_example.items() if example in race.start.outcomes]
    return SampleSearch(optimizer.result, race.runner.run_count, samples_by_example, samples, scored_samples)


def run_dspy_search(
    name: str, optimizer: OptimizerSpec, problem: SearchProblem, options: SearchOptions
) -> SampleSearch:
    """Tune a program with a DSPy optimizer, and keep the result if it is likely to help.

    The optimizer learns from one fold of the images, and the other fold scores its result. If the folds are small and
    half of each limit is left, they then swap roles, and the two results are candidates.

    Args:
        name: The optimizer's name.
        optimizer: The optimizer.
        problem: The program, objective and samples.
        options: The limits of the search. With `keep_any`, all images are in one fold, and the result is kept.

    Returns:
        The result.

    Raises:
        InputError: There are too few images.
        HopscopeError: Too many calls failed.
    """
    sizes = optimizer.compute_split_sizes(options.budget, options.shots)
    min_image_count = 3 if sizes.validation else 2  # One is for scoring, or with `keep_any` in the holdout split.
    splitter = problem.splitter
    scoring_fold = [] if options.keep_any else splitter.take_samples(_MAX_FOLD_SAMPLES, 1 / 2, samples_per_image=12)
    learning_fold = splitter.take_samples(max(_MAX_FOLD_SAMPLES, sum(sizes)), 1, samples_per_image=8)
    if _count_images(learning_fold) < min_image_count - 1:
        raise InputError(f"this optimizer requires gold answers on at least {min_image_count} different images")
    folds = [scoring_fold, learning_fold]
    samples_by_example = {
        TuningExample(problem.objective.build_example(sample), sample.cluster, fold): sample
        for fold, samples in enumerate(folds)
        for sample in samples[:_MAX_FOLD_SAMPLES]
    }
    examples = sorted(interleave_clusters(list(samples_by_example)), key=lambda example: example.fold)

    # The runs that score the results are outside `budget`: each example runs the starting program and one result.
    budget = SearchBudget(options.budget + 2 * len(examples), options.minutes, options.dollars)
    with open_trial_runner(problem.objective.score_prediction, budget, options.on_progress) as runner:
        race = Race(Candidate.from_program("the starting program", problem.student), examples, runner, options.max_cost)
        search = _DspySearch(name, optimizer, problem, options, race)
        if not options.keep_any or options.minutes or options.dollars:
            race.evaluate_start()
        candidate = search.add_candidate(learning_fold, seen_fold=1)
        if candidate and options.keep_any:
            step = build_step(race.start, candidate, None)
            summary = SearchSummary(steps=[step], verdict="not compared", estimate=None, frontier=[], cut_stages=[])
            result = SearchResult(race, candidate, summary, ended_by=None)
        else:
            race.evaluate(race.candidates[1:], len(examples), budget_fraction=1)
            can_swap = len(scoring_fold) < _MAX_FOLD_SAMPLES and _count_images(scoring_fold) >= min_image_count - 1
            if candidate and can_swap and search.has_half_of_each_limit():
                search.add_candidate(scoring_fold, seen_fold=0)
                race.evaluate(race.candidates[1:], len(examples), budget_fraction=1)
            result = summarize_race(race, [] if candidate else [name])
    scored_samples = [samples_by_example[example] for candidate in race.candidates for example in candidate.outcomes]
    validation_samples = list({sample.id: sample for sample in [*search.selection_samples, *scored_samples]}.values())
    return SampleSearch(result, search.run_count, samples_by_example, search.train_samples, validation_samples)


class _DspySearch:
    """Runs a DSPy optimizer within the limits, and adds its results to a race."""

    def __init__(
        self, name: str, optimizer: OptimizerSpec, problem: SearchProblem, options: SearchOptions, race: Race
    ) -> None:
        self._name = name
        self._optimizer = optimizer
        self._problem = problem
        self._options = options
        self._race = race
        self.run_count = 0
        self.train_samples: list[Sample] = []
        self.selection_samples: list[Sample] = []

    def has_half_of_each_limit(self) -> bool:
        fractions = self._race.runner.compute_used_fractions() | {"budget": self.run_count / self._options.budget}
        return max(fractions.values()) <= 1 / 2

    def add_candidate(self, samples: Sequence[Sample], seen_fold: int) -> Candidate | None:
        """Compile the student on `samples`, which are those of `seen_fold`. Return None if a limit prevents that."""
        options = self._options
        problem = self._problem
        runner = self._race.runner
        runner.progress["stage"] = self._name
        budget = options.budget - self.run_count
        if runner.run_count and runner.tightest_limit != "budget":
            budget = min(budget, runner.estimate_remaining_runs(runner.used_fraction + _PLANNED_FRACTION))
        sizes = self._optimizer.compute_split_sizes(budget, options.shots)
        if not self._optimizer.accepts_sizes(sizes):
            return None
        splitter = ImageSplitter(samples, None, options.seed)
        selection_samples = splitter.take_samples(sizes.validation, max_image_fraction=1 / 2, samples_per_image=8)
        train_samples = splitter.take_samples(sizes.train, max_image_fraction=1, samples_per_image=4)
        trainset = list(filter(None, parallel_map(problem.objective.build_demo, train_samples)))
        if not trainset:
            raise InputError(f"none of the {len(train_samples)} training questions can serve as a demo")
        random.Random(options.seed).shuffle(trainset)

        with track_budget(problem.objective, runner, budget, _COMPILE_FRACTION) as metric, scoring_mode():
            context = CompileContext(
                student=problem.student,
                trainset=trainset,
                valset=list(map(problem.objective.build_example, selection_samples)),
                metric=metric,
                budget=budget,
                shots=options.shots,
                seed=options.seed,
                teacher_settings=_build_teacher_settings(problem.config),
                reflection_lm=_build_reflection_lm(problem.config),
            )
            tuned = self._optimizer.compile_program(context)
        self.run_count += metric.run_count
        runner.errors += metric.failures.elements()
        runner.progress["stage"] = FINAL_STAGE
        if metric.is_interrupted:
            return None
        self.train_samples += train_samples
        self.selection_samples += selection_samples
        _restore_predictor_state(problem.student, tuned, restore_demos=not self._optimizer.evaluates_zero_shot)
        candidate = Candidate.from_program(self._name, tuned, self._race.start)
        candidate.stage = self._name
        candidate.seen_folds = frozenset({seen_fold})
        self._race.candidates.append(candidate)
        return candidate


def _count_images(samples: Sequence[Sample]) -> int:
    return len({sample.cluster for sample in samples})


def _restore_predictor_state(student: dspy.Module, tuned: dspy.Module, restore_demos: bool) -> None:
    """Restore what DSPy's optimizers reset: each predictor's own LM, and its demos if it received no new ones."""
    for (_, original), (_, predictor) in zip(student.named_predictors(), tuned.named_predictors(), strict=True):
        predictor.lm = original.lm
        if restore_demos and not predictor.demos:
            predictor.demos = original.demos


def _build_teacher_settings(config: Config) -> dict[str, Any]:
    if not config.teacher:
        return {}
    return {"lm": language_model(config.teacher, config.engine), "adapter": ConstrainedAdapter(guide=config.guide)}


def _build_reflection_lm(config: Config) -> dspy.LM | None:
    settings = config.reflection or config.teacher
    return language_model(settings, config.engine) if settings else None
