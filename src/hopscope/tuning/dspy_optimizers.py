"""Configure DSPy's optimizers, and users' own, to stay within a budget of program runs and to batch their calls."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import dspy
from dspy.teleprompt.gepa import InstructionProposer

from hopscope.backends.adapter import is_small_lm
from hopscope.errors import InputError
from hopscope.heuristics.nearest import Nearest
from hopscope.predict.predictor import Predictor, get_retrieval_fields, set_nearest
from hopscope.runtime.execution import run_examples
from hopscope.tuning.outcomes import DspyMetric

_RANDOM_SEARCH_CANDIDATES = 5
_MIPRO_CANDIDATES = 5
_MIPRO_TRIALS = 7
_GEPA_MINIBATCH_SIZE = 8
_SIMBA_CANDIDATES = 3
_SIMBA_MINIBATCH_SIZE = 16
# Instructions are generated one at a time, and a small model keeps generating until it reaches any token limit.
_SMALL_PROPOSER_MAX_TOKENS = 48


@dataclass(frozen=True)
class CompileContext:
    """The arguments of one optimizer run.

    Attributes:
        student: The starting program.
        trainset: The source of demos.
        valset: The examples on which the optimizer selects among its candidates.
        metric: Scores a prediction, and counts it against the budget unless it is called with a trace.
        budget: The maximum number of program runs.
        shots: The maximum number of demos per predictor.
        seed: Seeds the optimizer.
        teacher_settings: The DSPy settings under which demos are bootstrapped.
        reflection_lm: The model that proposes instructions, or None to use the student's.
    """

    student: dspy.Module
    trainset: list[dspy.Example]
    valset: list[dspy.Example]
    metric: DspyMetric
    budget: int
    shots: int
    seed: int
    teacher_settings: dict[str, Any]
    reflection_lm: dspy.LM | None


class SplitSizes(NamedTuple):
    """The number of examples in an optimizer's `trainset` and `valset`."""

    train: int
    validation: int


@dataclass(frozen=True)
class OptimizerSpec:
    """An optimizer, and how it spends its budget.

    Attributes:
        compile_program: Runs the optimizer and returns the tuned program.
        validation_passes: How many times it evaluates the whole `valset`.
        train_examples_per_shot: The size of `trainset` per demo. With None, it takes the whole budget.
        evaluates_zero_shot: Whether a program without demos is one of its candidates. If not, a predictor for which it
            finds no demo keeps the student's.
    """

    compile_program: Callable[[CompileContext], dspy.Module]
    validation_passes: int = 0
    train_examples_per_shot: int | None = 16
    evaluates_zero_shot: bool = False

    def compute_split_sizes(self, budget: int, shots: int) -> SplitSizes:
        """Divide a budget between training and validation examples.

        Args:
            budget: The maximum number of program runs.
            shots: The maximum number of demos per predictor.

        Returns:
            The sizes. If the optimizer validates, training uses at most a quarter of the budget.
        """
        train_size = budget if self.train_examples_per_shot is None else self.train_examples_per_shot * shots
        if not self.validation_passes:
            return SplitSizes(min(train_size, budget), 0)
        train_size = min(train_size, budget // 4)
        return SplitSizes(train_size, (budget - train_size) // self.validation_passes)

    def accepts_sizes(self, sizes: SplitSizes) -> bool:
        """Return whether each split that the optimizer needs has an example."""
        return sizes.train > 0 and (sizes.validation > 0 or not self.validation_passes)


def wrap_custom_optimizer(optimizer_class: Any) -> OptimizerSpec:
    """Adapt a user's optimizer.

    Args:
        optimizer_class: A class that takes `metric`, with a method `compile(student, trainset=)` that may also take
            `valset`. It must stay within the budget by itself.

    Returns:
        The optimizer, with the split sizes of GEPA.
    """

    def compile_program(context: CompileContext) -> dspy.Module:
        splits = {"trainset": context.trainset}
        if "valset" in inspect.signature(optimizer_class.compile).parameters:
            splits["valset"] = context.valset
        return optimizer_class(metric=context.metric).compile(context.student.deepcopy(), **splits)

    return OptimizerSpec(compile_program, validation_passes=8, train_examples_per_shot=64)


def _collect_correct_traces(context: CompileContext) -> list[list[Any]]:
    """Run the teacher on the training examples, and return the trace of each correct run, in `trainset` order."""

    def score_example(index: int) -> float:
        example = context.trainset[index]
        with dspy.context(**context.teacher_settings):
            return context.metric(example, context.student(**example.inputs()))

    # Examples on the same image run together, so that they share the prefix cache.
    indices = sorted(range(len(context.trainset)), key=lambda index: str(context.trainset[index].get("image")))
    runs_by_index = dict(zip(indices, run_examples(score_example, indices, keep_trace=True), strict=True))
    example_runs = [runs_by_index[index] for index in sorted(indices)]
    # As in DSPy, a failed run only yields no demo.
    return [example_run.trace for example_run in example_runs if (example_run.result or 0) >= 1]


def _prepare_bootstrapping(context: CompileContext) -> dict[str, Any]:
    """Fill the response cache in batches, because DSPy bootstraps sequentially. Return the optimizer's arguments."""
    _collect_correct_traces(context)
    return {
        "metric": context.metric,
        "metric_threshold": 1.0,  # A partly correct answer, such as one with 1 of 10 votes, is not used as a demo.
        "teacher_settings": context.teacher_settings,
        "max_bootstrapped_demos": context.shots,
        "max_labeled_demos": 0,
    }


def _get_proposer_lm(context: CompileContext) -> dspy.LM:
    if context.reflection_lm:
        return context.reflection_lm
    lm = dspy.settings.lm
    return lm.copy(max_tokens=_SMALL_PROPOSER_MAX_TOKENS) if is_small_lm(lm) else lm


def _compile_labeled(context: CompileContext) -> dspy.Module:
    return dspy.LabeledFewShot(context.shots).compile(context.student, trainset=context.trainset)


def _compile_bootstrap(context: CompileContext) -> dspy.Module:
    optimizer = dspy.BootstrapFewShot(**_prepare_bootstrapping(context))
    return optimizer.compile(context.student, trainset=context.trainset)


def _compile_random_search(context: CompileContext) -> dspy.Module:
    optimizer = dspy.BootstrapFewShotWithRandomSearch(
        **_prepare_bootstrapping(context), num_candidate_programs=_RANDOM_SEARCH_CANDIDATES
    )
    # In DSPy, seed -3 is zero-shot and -1 is unshuffled. Without labeled demos, seed -2 would duplicate -3.
    seeds = [-3, -1, *range(_RANDOM_SEARCH_CANDIDATES)]
    return optimizer.compile(context.student, trainset=context.trainset, valset=context.valset, restrict=seeds)


def _compile_nearest(context: CompileContext) -> dspy.Module:
    """Give each predictor a nearest-neighbor retriever over its bootstrapped demos."""
    names_by_id = {id(predictor): name for name, predictor in context.student.named_predictors()}
    demos_by_name = defaultdict(list)
    for trace in _collect_correct_traces(context):
        for predictor, inputs, outputs in trace:
            demos_by_name[names_by_id.get(id(predictor))].append({**inputs, **outputs})

    tuned = context.student.deepcopy()
    for name, predictor in tuned.named_predictors():
        bootstrapped_demos = demos_by_name[name]
        if isinstance(predictor, Predictor) and predictor.nearest:
            # An existing retriever prefers gold labels, because they also cover the examples that it gets wrong.
            field_names = predictor.signature.fields.keys()
            labeled_demos = [dict(example) for example in context.trainset if field_names <= set(example.keys())]
            set_nearest(tuned, predictor, predictor.nearest.with_demos(labeled_demos or bootstrapped_demos))
        elif bootstrapped_demos:
            retriever = Nearest(bootstrapped_demos, context.shots, get_retrieval_fields(predictor.signature))
            set_nearest(tuned, predictor, retriever)
    return tuned


def _compile_constants(context: CompileContext) -> dspy.Module:
    """Optimize the program's `CONSTANTS` by coordinate ascent. Repeated model calls come from the response cache."""
    tuned = context.student.deepcopy()
    search_space = getattr(tuned, "CONSTANTS", None)
    if not search_space:
        raise InputError(
            f"the constants optimizer requires a program with CONSTANTS, such as best; {type(tuned).__name__} has none"
        )
    for name, values in search_space.items():
        scores = {}
        for value in dict.fromkeys([getattr(tuned, name), *values]):  # The current value is first, so it wins ties.
            setattr(tuned, name, value)
            scores[value] = dspy.Evaluate(devset=context.valset, metric=context.metric)(tuned).score
        setattr(tuned, name, max(scores, key=scores.__getitem__))
    return tuned


def _compile_mipro(context: CompileContext) -> dspy.Module:
    optimizer = dspy.MIPROv2(
        **_prepare_bootstrapping(context),
        prompt_model=_get_proposer_lm(context),
        auto=None,
        num_candidates=_MIPRO_CANDIDATES,
        seed=context.seed,
    )
    # Summarizing the code and the data takes long sequential calls, and the summaries mislead a small model.
    uses_summaries = context.reflection_lm is not None
    return optimizer.compile(
        context.student,
        trainset=context.trainset,
        valset=context.valset,
        num_trials=_MIPRO_TRIALS,
        minibatch=False,
        program_aware_proposer=uses_summaries,
        data_aware_proposer=uses_summaries,
    )


def _compile_gepa(context: CompileContext) -> dspy.Module:
    minibatch_size = min(_GEPA_MINIBATCH_SIZE, len(context.trainset), len(context.valset))
    # GEPA checks its budget only between iterations, so the runs of one iteration are reserved.
    runs_per_iteration = len(context.valset) + 2 * minibatch_size
    optimizer = dspy.GEPA(
        context.metric,
        max_metric_calls=context.budget - runs_per_iteration,
        reflection_minibatch_size=minibatch_size,
        reflection_lm=_get_proposer_lm(context),
        instruction_proposer=InstructionProposer(adapter=dspy.settings.adapter),
        use_merge=False,
        seed=context.seed,
    )
    return optimizer.compile(context.student, trainset=context.trainset, valset=context.valset)


def _compile_simba(context: CompileContext) -> dspy.Module:
    # SIMBA ends by running this many programs on `trainset`, for which half of the budget is reserved.
    finalist_count = _SIMBA_CANDIDATES + 1
    trainset = context.trainset[: max(1, context.budget // (2 * finalist_count))]
    step_runs = context.budget - finalist_count * len(trainset)
    runs_per_example = _SIMBA_CANDIDATES + finalist_count
    minibatch_size = max(1, min(_SIMBA_MINIBATCH_SIZE, len(trainset), step_runs // runs_per_example))
    optimizer = dspy.SIMBA(
        metric=context.metric,
        bsize=minibatch_size,
        num_candidates=_SIMBA_CANDIDATES,
        max_steps=step_runs // (runs_per_example * minibatch_size),
        max_demos=context.shots,
        prompt_model=_get_proposer_lm(context),
    )
    return optimizer.compile(context.student, trainset=trainset, seed=context.seed)


OPTIMIZERS = {
    "labeled": OptimizerSpec(_compile_labeled, train_examples_per_shot=4),
    "bootstrap": OptimizerSpec(_compile_bootstrap),
    "random-search": OptimizerSpec(
        _compile_random_search, validation_passes=_RANDOM_SEARCH_CANDIDATES + 2, evaluates_zero_shot=True
    ),
    "nearest": OptimizerSpec(_compile_nearest, train_examples_per_shot=None),
    "constants": OptimizerSpec(_compile_constants, validation_passes=10, train_examples_per_shot=1),
    "mipro": OptimizerSpec(_compile_mipro, validation_passes=_MIPRO_TRIALS + 1, evaluates_zero_shot=True),
    "gepa": OptimizerSpec(_compile_gepa, validation_passes=8, train_examples_per_shot=64),
    "simba": OptimizerSpec(_compile_simba),
}
