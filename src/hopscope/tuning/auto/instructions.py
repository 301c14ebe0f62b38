"""Generate candidate instructions: from templates and the gold answers, or by a model that reflects on mistakes."""

import logging
import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat

import dspy

from hopscope.backends.answer_format import select_answer_format
from hopscope.backends.call_recording import record_calls
from hopscope.backends.cost_meter import unwrap_cost_limit_error
from hopscope.backends.prompt_formatter import get_formatter
from hopscope.data.serialization import to_serializable
from hopscope.errors import CostLimitError
from hopscope.runtime.execution import run_examples
from hopscope.signatures.forms import ShortAnswerForm
from hopscope.tuning.candidates import Candidate, PredictorCall
from hopscope.tuning.outcomes import compute_mean_cost
from hopscope.tuning.race import Race
from hopscope.tuning.trials import Trial

logger = logging.getLogger(__name__)

# Takes a program and its wrong predictions. Returns, for each of them, the step at which it fails, or None.
FailureExplainer = Callable[[dspy.Module, Sequence[tuple[dspy.Example, dspy.Prediction]]], Sequence[str | None]]

REFLECTION_FOLD = 0  # The proposer sees the mistakes in this fold only, and the other folds score its instructions.

_SHORT_ANSWER_TEMPLATES = (
    "Give a very brief answer.",
    "Answer the question using a single word or phrase.",
    "Answer briefly.",
    "Give the short answer, with no explanation.",
    "Look closely, and keep your answer short.",
)
_LONG_ANSWER_TEMPLATES = ("Answer in one full sentence.", "Give a complete and exact answer.")
_REASONING_TEMPLATES = ("Think step by step.", "First say what matters to the question, and keep it short.")
_OTHER_OUTPUT_TEMPLATES = (
    "Use the input's own words, and add nothing.",
    "Reply with that alone, and leave nothing out.",
)
_MAX_LISTED_ANSWERS = 6
_MIN_LONG_ANSWER_WORDS = 6
_APPENDED_TEMPLATE_COUNT = 2
_PROPOSAL_COUNT = 4
_MISTAKES_PER_PROPOSAL = 12
_MAX_MISTAKE_CHARACTERS = 1000
_MAX_REFLECTION_EXAMPLES = 64
_REFLECTION_FRACTION = 0.05  # of the budget, for finding mistakes, and again for finding their failing steps
_MAX_RUNS_PER_EXPLANATION = 6


class ImproveInstruction(dspy.Signature):
    """A program gave its model this instruction, and made these mistakes. Write a better one.

    It should prevent such mistakes on new inputs, so name no input or answer from here. Keep it under 60 words.
    """

    instruction: str = dspy.InputField()
    mistakes: str = dspy.InputField()
    better_instruction: str = dspy.OutputField()


def get_sent_instruction(signature: type[dspy.Signature], predictor_name: str, calls: Iterable[PredictorCall]) -> str:
    """Determine the instruction that the model receives from a predictor.

    Until it is edited, the signature's instruction is replaced by the task's, or by the one for multiple choice.

    Args:
        signature: The predictor's signature.
        predictor_name: Its name.
        calls: The calls of its program.

    Returns:
        The most frequent instruction in the predictor's calls.
    """
    form = get_formatter(signature).forms.get("answer")
    if not isinstance(form, ShortAnswerForm):
        return signature.instructions
    instruction_counts = Counter(
        select_answer_format(signature.instructions, form, call.inputs).instruction
        for call in calls
        if call.predictor_name == predictor_name
    )
    return max(instruction_counts, key=instruction_counts.__getitem__, default=signature.instructions)


def build_template_instructions(
    instruction: str, output_names: Sequence[str], gold_answers: Sequence[str]
) -> list[str]:
    """Build candidate instructions without a model.

    Args:
        instruction: The current instruction.
        output_names: The predictor's output fields.
        gold_answers: One answer per training example. They determine the length and vocabulary that are requested.

    Returns:
        The candidates, most promising first. For an answer, templates replace the current instruction, and the first
        two are also appended to it. For other outputs, templates are only appended.
    """
    if "answer" not in output_names or not gold_answers:
        is_reasoning = output_names[-1] in ("rationale", "reasoning")
        suffixes = _REASONING_TEMPLATES if is_reasoning else _OTHER_OUTPUT_TEMPLATES
        return [f"{instruction} {suffix}".lstrip() for suffix in suffixes]
    templates = _build_answer_templates(gold_answers)
    extended_instructions = []
    if instruction not in templates:
        extended_instructions = [f"{instruction} {suffix}".lstrip() for suffix in templates[:_APPENDED_TEMPLATE_COUNT]]
    return [text for text in dict.fromkeys([*templates, *extended_instructions]) if text != instruction]


@dataclass
class InstructionProposer:
    """Asks a model for better instructions, showing it a different sample of the mistakes each time.

    Attributes:
        lm: The model that generates the proposals.
        race: Provides the examples, and counts the runs that find mistakes.
        rng: Samples the mistakes, and seeds the model.
        explain_failures: Adds the failing step to a mistake.
    """

    lm: dspy.BaseLM
    race: Race
    rng: random.Random
    explain_failures: FailureExplainer | None

    def propose(self, instruction: str, parent: Candidate) -> list[str]:
        """Propose replacements for an instruction.

        Args:
            instruction: The current instruction.
            parent: The program whose mistakes are shown. If it may not run on `REFLECTION_FOLD`, the mistakes are those
                of its last ancestor that may.

        Returns:
            Up to four distinct proposals. A failed call is logged and skipped.
        """
        try:
            with unwrap_cost_limit_error():
                return self._request_proposals(instruction, self._describe_mistakes(parent))
        except CostLimitError:
            self.race.runner.is_out_of_dollars = True
            return []

    def _describe_mistakes(self, parent: Candidate) -> list[str]:
        runner = self.race.runner
        examples = [example for example in self.race.examples if example.fold == REFLECTION_FOLD]
        source = next(candidate for candidate in reversed(parent.lineage) if candidate.filter_unseen(examples))
        trials = [Trial(source, item) for item in examples[:_MAX_REFLECTION_EXAMPLES] if item not in source.outcomes]
        runner.run_trials(trials, runner.used_fraction + _REFLECTION_FRACTION)
        outcomes = [(item.example, source.outcomes[item]) for item in examples if item in source.outcomes]
        mistakes = [
            (example, outcome.prediction)
            for example, outcome in outcomes
            if outcome.prediction is not None and (outcome.score or 0) < 1
        ]
        explanations: Sequence[str | None] = []
        if self.explain_failures:
            affordable_runs = runner.estimate_remaining_runs(runner.used_fraction + _REFLECTION_FRACTION)
            explained_count = min(_MISTAKES_PER_PROPOSAL, affordable_runs // _MAX_RUNS_PER_EXPLANATION)
            with record_calls() as call_log:
                explanations = self.explain_failures(source.get_program(REFLECTION_FOLD), mistakes[:explained_count])
            calls_per_run = max(1, compute_mean_cost(source.outcomes.values()).calls)
            for _ in range(round(len(call_log.calls) / calls_per_run)):
                runner.count_run()
        padded_explanations = chain(explanations, repeat(None))
        return [_format_mistake(example, prediction, next(padded_explanations)) for example, prediction in mistakes]

    def _request_proposals(self, instruction: str, mistakes: Sequence[str]) -> list[str]:
        def request_proposal(arguments: tuple[list[str], int]) -> str:
            shown_mistakes, seed = arguments
            prediction = dspy.Predict(ImproveInstruction)(
                instruction=instruction,
                mistakes="\n\n".join(shown_mistakes),
                lm=self.lm,
                config={"temperature": 1.0, "seed": seed},
            )
            return prediction.better_instruction

        requests = [
            (self.rng.sample(mistakes, min(_MISTAKES_PER_PROPOSAL, len(mistakes))), self.rng.getrandbits(31))
            for _ in range(min(_PROPOSAL_COUNT, len(mistakes)))
        ]
        proposals: list[str] = []
        for proposal_run in run_examples(request_proposal, requests):
            if proposal_run.error:
                logger.warning("an instruction proposal failed: %s", proposal_run.error)
            elif proposal_run.result and proposal_run.result not in (instruction, *proposals):
                proposals.append(proposal_run.result)
        return proposals


def _build_answer_templates(gold_answers: Sequence[str]) -> list[str]:
    word_counts = sorted(len(answer.split()) for answer in gold_answers)
    median_word_count = word_counts[len(word_counts) // 2]
    p90_word_count = word_counts[len(word_counts) * 9 // 10]
    templates = list(_LONG_ANSWER_TEMPLATES if median_word_count >= _MIN_LONG_ANSWER_WORDS else _SHORT_ANSWER_TEMPLATES)
    templates.append("Answer in one word." if p90_word_count <= 1 else f"Answer in at most {p90_word_count} words.")

    # Few distinct answers among many examples indicate a closed label set, which the instruction can list.
    labels = sorted(set(gold_answers))
    if len(labels) <= _MAX_LISTED_ANSWERS and len(gold_answers) > 2 * _MAX_LISTED_ANSWERS:
        *first_labels, last_label = labels
        label_list = f"{', '.join(first_labels)} or {last_label}" if first_labels else last_label
        templates.insert(0, f"Answer {label_list}.")
    return templates


def _format_mistake(example: dspy.Example, prediction: dspy.Prediction, explanation: str | None) -> str:
    labels = dict(example.labels())
    predicted_labels = {name: value for name, value in labels.items() if name in prediction}
    text = (
        f"Input: {to_serializable(example.inputs())}\n"
        f"Output: {to_serializable(prediction)}\n"
        f"Expected: {to_serializable(predicted_labels or labels)}"
    )
    return "\n".join(filter(None, [text[:_MAX_MISTAKE_CHARACTERS], explanation]))
