"""Define `Auto`, the DSPy-compatible optimizer that returns the program with the best expected gain after its cost."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

import dspy

from hopscope.backends.adapter import get_engine, is_small_lm
from hopscope.backends.client.server_engine import ServerEngine
from hopscope.backends.response_scope import use_response_scope
from hopscope.errors import InputError
from hopscope.tuning.auto.instructions import FailureExplainer, InstructionProposer
from hopscope.tuning.auto.stages import RERANKER_STAGE, StagedSearch
from hopscope.tuning.candidates import Candidate, assign_folds
from hopscope.tuning.outcomes import DspyMetric
from hopscope.tuning.race import Race
from hopscope.tuning.records import TuningStep
from hopscope.tuning.summary import SearchResult, summarize_race
from hopscope.tuning.trials import ProgressCallback, SearchBudget, open_trial_runner

DEFAULT_LOCAL_BUDGET = 8000
DEFAULT_SERVER_BUDGET = 2000
_MIN_BUDGET = 20
_MAX_SCORED_EXAMPLES = 2000


@dataclass
class Auto:
    """Optimize the instructions, demos and settings of any DSPy module.

    Args:
        metric: Maps an example and a prediction to a score from 0 to 1.
        budget: The maximum number of program runs. The default is 8,000 on the local engine, and 2,000 on a server.
        minutes: The time limit of the search.
        dollars: The hard limit on the price of the search's requests, with those of proposals and a judge.
        shots: The maximum number of demos per predictor.
        max_cost: The maximum tokens per question, as a multiple of the student's. Below 1, the result is the cheapest
            such program that is likely no worse.
        reflection: The model that proposes instructions. The default is DSPy's current LM, unless it is known to have
            at most 2 billion parameters.
        seed: Seeds the folds, the demos and the proposals.
        on_progress: Called with a `TuningProgress` after each program run.
        explain_failures: Finds the failing steps of the mistakes that the reflection model sees.

    Attributes:
        steps: After `compile`, each change with its `diff` and its expected `gain`.
        result: After `compile`, its `conclusion`, its `summary` with the verdict and the estimate, and all candidates.

    Example:
        >>> tuned = Auto(hopscope.answer_metric).compile(program, trainset=hopscope.load_devset("questions.csv"))
    """

    metric: DspyMetric
    budget: int | None = None
    minutes: float | None = None
    dollars: float | None = None
    shots: int = 16
    max_cost: float = 10
    reflection: dspy.BaseLM | None = None
    seed: int = 0
    on_progress: ProgressCallback | None = None
    explain_failures: FailureExplainer | None = None
    steps: list[TuningStep] = field(default_factory=list, init=False)
    result: SearchResult = field(init=False, repr=False, compare=False)

    @use_response_scope()
    def compile(
        self, student: dspy.Module, *, trainset: Sequence[dspy.Example], valset: Sequence[dspy.Example] | None = None
    ) -> dspy.Module:
        """Search for a better program.

        Args:
            student: The starting program, which is not modified.
            trainset: The labeled examples. By cross-fitting, each one serves both for learning and for scoring.
            valset: More examples, which are used in the same way.

        Returns:
            The best program, or an unchanged copy of `student` if no change is likely to help.

        Raises:
            InputError: The budget is too small, the student has no predictor, or there is only one image.
        """
        run_budget = self.budget or _get_default_budget()
        if run_budget < _MIN_BUDGET:
            raise InputError(f"the auto optimizer needs a larger budget than {_MIN_BUDGET - 1} runs, got {run_budget}")
        if not student.predictors():
            raise InputError(f"{type(student).__name__} has no dspy.Predict to tune")
        examples_by_identity = {id(example): example for example in [*trainset, *(valset or ())]}
        examples = assign_folds(examples_by_identity.values(), self.seed)
        if len({example.cluster for example in examples}) < 2:
            raise InputError("the auto optimizer requires examples on at least 2 different images")

        budget = SearchBudget(run_budget, self.minutes, self.dollars)
        with open_trial_runner(self.metric, budget, self.on_progress) as runner:
            start = Candidate.from_program("the starting program", student)
            race = Race(start, examples[:_MAX_SCORED_EXAMPLES], runner, self.max_cost)
            search = StagedSearch(race, examples, self.shots, self._build_proposer(race))
            search.run()
            self.result = summarize_race(race, [RERANKER_STAGE] if search.is_reranker_cut else [])
        self.steps = self.result.summary["steps"]
        return self.result.best.get_program()

    def _build_proposer(self, race: Race) -> InstructionProposer | None:
        if not self.reflection and is_small_lm(dspy.settings.lm):
            return None
        lm = self.reflection or dspy.settings.lm
        return InstructionProposer(lm, race, random.Random(self.seed), self.explain_failures)


def _get_default_budget() -> int:
    engine = get_engine(dspy.settings.lm)
    is_served = engine is None or isinstance(engine, ServerEngine)
    return DEFAULT_SERVER_BUDGET if is_served else DEFAULT_LOCAL_BUDGET
