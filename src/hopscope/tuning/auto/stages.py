"""Run the stages of the `auto` search, cheapest first. Each stage changes the best program so far."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import chain, zip_longest
from typing import NamedTuple

import dspy

from hopscope.errors import ModelError
from hopscope.predict.image_similarity import build_image_group, embed_image_groups
from hopscope.predict.reranked_program import RerankedProgram, strip_reranker
from hopscope.predict.reranker import AnswerReranker
from hopscope.runtime.program_spec import get_predictors
from hopscope.tuning.auto import mutations
from hopscope.tuning.auto.demos import DemoVariants
from hopscope.tuning.auto.instructions import (
    REFLECTION_FOLD,
    InstructionProposer,
    build_template_instructions,
    get_sent_instruction,
)
from hopscope.tuning.auto.reranker_fitting import MIN_TRAINING_QUESTIONS, fit_reranker
from hopscope.tuning.candidates import FOLD_COUNT, Candidate, TuningExample
from hopscope.tuning.gold_answers import get_gold_answers
from hopscope.tuning.race import FINAL_STAGE, INITIAL_SAMPLE_SIZE, Race

logger = logging.getLogger(__name__)

# The fractions of the budget at which each phase ends.
_FIRST_RERANKER_FRACTION = 0.15
_RERANKER_SAMPLE_FRACTION = 0.5  # if its first _RERANKER_SAMPLE_SIZE runs need more than that
_STAGES_FRACTION = 0.65
_RACE_FRACTION = 0.8

_MAX_ROUNDS = 3
_MIN_PERFECT_SAMPLE_SIZE = 100  # A program without a mistake on this many examples is not changed further.
_RUNS_PER_NEW_CANDIDATE = 2 * INITIAL_SAMPLE_SIZE
_RERANKER_SAMPLE_SIZE = 100
_MIN_RERANKER_EXAMPLES = MIN_TRAINING_QUESTIONS * FOLD_COUNT / (FOLD_COUNT - 1)
RERANKER_STAGE = "answer reranker"


class _Stage(NamedTuple):
    """One kind of change.

    Attributes:
        name: Names it in the progress and the result.
        weight: Its relative share of the budget, and the number of candidates that it tries even if they exceed that.
        build_candidates: Takes the program to change.
        adds_tokens: Whether its candidates mostly cost more than their parent. It then needs a `max_cost` above 1.
        is_repeatable: Whether a program can have several of its changes.
    """

    name: str
    weight: int
    build_candidates: Callable[[Candidate], Iterable[Candidate]]
    adds_tokens: bool = False
    is_repeatable: bool = False


class StagedSearch:
    """Add the candidates of each stage to a race.

    Args:
        race: Has only the starting program.
        examples: All examples. Those that the race does not score still serve as demos and as a reranker's neighbors.
        shots: The maximum number of demos in a prompt.
        proposer: Proposes instructions from mistakes. With None, only templates are tried.

    Attributes:
        is_reranker_cut: Whether the limits allowed too few runs to fit a reranker.
    """

    def __init__(
        self, race: Race, examples: Sequence[TuningExample], shots: int, proposer: InstructionProposer | None
    ) -> None:
        self._race = race
        self._runner = race.runner
        self._examples = examples
        self._shots = shots
        self._proposer = proposer
        self._gold_answers = [answer for item in examples for answer in get_gold_answers(item.example)[:1]]
        self._base = race.start
        self.is_reranker_cut = False

    def run(self) -> None:
        """Search until every comparison is decided, or a limit is reached."""
        race = self._race
        race.evaluate_start()
        if isinstance(race.start.get_program(), RerankedProgram):
            self._base = Candidate("no answer reranker", lambda program, _: strip_reranker(program), race.start)
            self._add_candidates([self._base], RERANKER_STAGE)
            race.screen([self._base], budget_fraction=1)
        self._add_reranker(self._base, _FIRST_RERANKER_FRACTION)

        stages = [stage for stage in self._list_stages() if race.max_cost > 1 or not stage.adds_tokens]
        for round_index in range(_MAX_ROUNDS):
            for index, stage in enumerate(stages):
                if round_index and self._runner.estimate_remaining_runs(_STAGES_FRACTION) < _RUNS_PER_NEW_CANDIDATE:
                    break
                self._run_stage(stage, share=stage.weight / sum(later.weight for later in stages[index:]))

        self._race_all(_RACE_FRACTION)
        self._add_reranker(race.select_parent(race.compute_standings()), budget_fraction=1)
        self._runner.progress["stage"] = FINAL_STAGE
        race.run(budget_fraction=1)
        race.evaluate([race.select_best(race.compute_standings())], len(race.examples), budget_fraction=1)
        self._race_all(budget_fraction=1)

    def _list_stages(self) -> list[_Stage]:
        examples = self._examples
        vary_image_size = partial(mutations.vary_image_size, examples=examples)
        vary_number_and_order = partial(self._vary_demos, DemoVariants.vary_number_and_order)
        return [
            _Stage("instructions", 4, self._vary_instructions, is_repeatable=True),
            _Stage("prompt layout", 1, partial(mutations.vary_layout, examples=examples), is_repeatable=True),
            _Stage("settings", 1, self._vary_settings, is_repeatable=True),
            _Stage("lower image size", 1, partial(vary_image_size, factor=0.5), is_repeatable=True),
            _Stage("text demos", 2, partial(self._vary_demos, DemoVariants.vary_text_demos), adds_tokens=True),
            _Stage("programs", 2, lambda _: mutations.vary_built_in_program(self._base)),
            _Stage("image demos", 3, self._vary_image_demos, adds_tokens=True),
            _Stage("number and order of demos", 1, vary_number_and_order, is_repeatable=True),
            _Stage("higher image size", 1, partial(vary_image_size, factor=2), adds_tokens=True),
        ]

    def _run_stage(self, stage: _Stage, share: float) -> None:
        race = self._race
        self._runner.progress["stage"] = stage.name
        used_fraction = self._runner.used_fraction
        budget_fraction = used_fraction + share * max(0, _STAGES_FRACTION - used_fraction)
        parent = race.select_parent(race.compute_standings())
        has_mistakes = any(outcome.score != 1 for outcome in parent.outcomes.values())
        if race.max_cost >= 1 and not has_mistakes and len(parent.outcomes) >= _MIN_PERFECT_SAMPLE_SIZE:
            return
        if stage.is_repeatable or all(ancestor.stage != stage.name for ancestor in parent.lineage):
            self._add_candidates(stage.build_candidates(parent), stage.name)
        untried = [candidate for candidate in race.list_untried() if candidate.stage == stage.name]
        if not untried:
            return
        affordable_count = self._runner.estimate_remaining_runs(budget_fraction) // _RUNS_PER_NEW_CANDIDATE
        max_count = self._runner.estimate_remaining_runs(_STAGES_FRACTION) // INITIAL_SAMPLE_SIZE
        race.screen(untried[: min(max(stage.weight, affordable_count), max_count)], _STAGES_FRACTION)
        race.run(budget_fraction, stage.name)
        winner = race.select_parent(race.compute_standings())
        if winner is not parent:
            logger.info("Best candidate after %d runs: %s.", self._runner.run_count, winner.format_changes())

    def _race_all(self, budget_fraction: float) -> None:
        """Race all candidates, and admit the untried ones whenever the others are decided."""
        self._runner.progress["stage"] = FINAL_STAGE
        self._race.run(budget_fraction)
        for candidate in self._race.list_untried():
            self._race.screen([candidate], budget_fraction)
            self._race.run(budget_fraction)

    def _add_candidates(self, candidates: Iterable[Candidate], stage_name: str) -> None:
        """Add the candidates that are new. One that was never run is replaced by the same change of a better parent."""
        for candidate in candidates:
            candidate.stage = stage_name
            twins = [
                other
                for other in self._race.candidates
                if (other.description, other.key) == (candidate.description, candidate.key)
            ]
            if all(twin.parent is not candidate.parent for twin in twins):
                self._race.candidates = [item for item in self._race.candidates if item.outcomes or item not in twins]
                self._race.candidates.append(candidate)

    def _vary_instructions(self, parent: Candidate) -> Iterator[Candidate]:
        candidates_by_source = []
        for name in mutations.list_frequent_predictors(parent, self._examples):
            signature = get_predictors(parent.get_program())[name].signature
            sent_instruction = get_sent_instruction(signature, name, parent.iter_calls(self._examples))
            replace_instruction = partial(mutations.replace_instruction, parent, name)
            if self._proposer and self._runner.estimate_remaining_runs(_STAGES_FRACTION):
                proposals = self._proposer.propose(sent_instruction, parent)
                candidates_by_source.append(
                    [replace_instruction(text, frozenset({REFLECTION_FOLD})) for text in proposals]
                )
            original = get_predictors(self._base.get_program()).get(name)
            if original is None or original.signature.instructions == signature.instructions:
                templates = build_template_instructions(
                    sent_instruction, list(signature.output_fields), self._gold_answers
                )
                candidates_by_source.append(
                    [replace_instruction(text) for text in templates if text != signature.instructions]
                )
        return _interleave(candidates_by_source)

    def _vary_settings(self, parent: Candidate) -> Iterator[Candidate]:
        return chain(mutations.vary_guides(parent, self._examples), mutations.vary_constants(parent))

    def _vary_demos(
        self, vary: Callable[[DemoVariants], Iterator[Candidate]], parent: Candidate
    ) -> Iterator[Candidate]:
        names = mutations.list_frequent_predictors(parent, self._examples)
        return _interleave([vary(DemoVariants(parent, name, self._examples, self._shots)) for name in names])

    def _vary_image_demos(self, parent: Candidate) -> Iterator[Candidate]:
        return self._vary_demos(lambda variants: variants.vary_image_demos(self._can_compare_images), parent)

    @cached_property
    def _can_compare_images(self) -> bool:
        """Whether the examples have images and the image encoder works. The other candidates do not need it."""
        image_groups = (build_image_group(example.example.inputs().values()) for example in self._examples)
        first_group = next(filter(None, image_groups), None)
        if first_group is None:
            return False
        try:
            embed_image_groups([first_group])
        except ModelError as error:
            logger.warning("demos and answers are not retrieved by image: %s", error)
            return False
        return True

    def _add_reranker(self, parent: Candidate, budget_fraction: float) -> None:
        """Fit an answer reranker to `parent`, if there are gold answers and the model reports probabilities."""
        race = self._race
        has_reranker = any(candidate.is_reranker and candidate.parent is parent for candidate in race.candidates)
        if has_reranker or not self._gold_answers or not any(item.reranker_input for item in parent.outcomes.values()):
            return
        # A reranker costs only runs of its parent, which every other comparison reuses, so a tight limit favors it.
        sample_fraction = max(budget_fraction, _RERANKER_SAMPLE_FRACTION)
        affordable_count = len(parent.outcomes) + self._runner.estimate_remaining_runs(sample_fraction)
        if min(affordable_count, len(race.examples)) < _MIN_RERANKER_EXAMPLES:
            self.is_reranker_cut = len(race.examples) >= _MIN_RERANKER_EXAMPLES
            return
        self._runner.progress["stage"] = RERANKER_STAGE
        race.evaluate([parent], _RERANKER_SAMPLE_SIZE, sample_fraction)
        is_complete = race.evaluate([parent], len(race.examples), budget_fraction)

        @cache
        def fit_without_fold(held_out_fold: int | None) -> AnswerReranker | None:
            examples = [example for example in self._examples if example.fold != held_out_fold]
            outcomes = [parent.outcomes.get(example) for example in examples]
            return fit_reranker([example.example for example in examples], outcomes, self._can_compare_images)

        def add_reranker(program: dspy.Module, held_out_fold: int | None) -> dspy.Module:
            reranker = fit_without_fold(held_out_fold)
            assert reranker is not None  # Every fold was fitted below, and all examples are more than any of them had.
            return RerankedProgram(program, reranker)

        is_fitted = all(fit_without_fold(fold) for fold in range(FOLD_COUNT))
        self.is_reranker_cut = not is_fitted and not is_complete
        if is_fitted:
            candidate = Candidate("an answer reranker", add_reranker, parent, is_fitted=True, is_reranker=True)
            self._add_candidates([candidate], RERANKER_STAGE)
            race.evaluate([candidate], len(race.examples), budget_fraction=0)


def _interleave(sources: Sequence[Iterable[Candidate]]) -> Iterator[Candidate]:
    """Alternate among the sources, since a small budget tries only the first candidates."""
    return filter(None, chain.from_iterable(zip_longest(*sources)))
