"""Define what an optimizer maximizes: answer accuracy, reasoning-path match, or the wording of a generated question."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import dspy

from hopscope.core.sample import Sample
from hopscope.eval.analysis.bank_builder import build_demonstration
from hopscope.eval.devset import build_dspy_example
from hopscope.eval.diagnosis.feedback import describe_failures
from hopscope.eval.scorer import Scorer
from hopscope.programs.caption import Caption
from hopscope.signatures.path_forms import TripletList
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.dvqa import is_dvqa_sample
from hopscope.tasks.path_metrics import compute_triplet_scores, count_triplets
from hopscope.tasks.responses import require_response_text
from hopscope.tasks.stemming import stem_phrase


class Objective(Protocol):
    """Converts samples into DSPy examples, and scores predictions against them."""

    @property
    def needs_model_for_demos(self) -> bool:
        """Whether `build_demo` makes a model call."""

    def is_usable(self, sample: Sample) -> bool:
        """Return whether the sample has the gold labels that this objective needs."""

    def get_gold(self, sample: Sample) -> object:
        """Return the label to display beside a prediction for the sample."""

    def build_example(self, sample: Sample) -> dspy.Example:
        """Return the program's inputs for the sample, with the labels that `score_prediction` reads."""

    def build_demo(self, sample: Sample) -> dspy.Example | None:
        """Return the sample's example with every field that a demo needs, or None if it can't serve as a demo."""

    def score_prediction(self, example: dspy.Example, prediction: dspy.Prediction) -> float:
        """Return the prediction's score on the example, from 0 to 1."""

    def format_feedback(self, example: dspy.Example) -> str:
        """Return the example's gold label as feedback for a reflection model."""


@dataclass(frozen=True)
class AnswerObjective:
    """The answer's score, with the inputs, answer extraction and metric that `evaluate` uses.

    Attributes:
        dataset: The samples and their task.
        image_directory: Where the samples' images are.
        scorer: The metric.
        input_columns: The metadata columns that the program also receives, from `resolve_input_columns`.
    """

    dataset: Dataset
    image_directory: Path
    scorer: Scorer
    input_columns: dict[str, bool]
    needs_model_for_demos = False

    @cached_property
    def _samples_by_id(self) -> dict[str, Sample]:
        return {sample.id: sample for sample in self.dataset.examples}

    def is_usable(self, sample: Sample) -> bool:
        return bool(sample.answers) and sample.counted

    def get_gold(self, sample: Sample) -> object:
        return sample.answer

    def build_example(self, sample: Sample) -> dspy.Example:
        return build_dspy_example(sample, self.dataset, self.image_directory, self.input_columns)

    def build_demo(self, sample: Sample) -> dspy.Example:
        return self.build_example(sample)

    def score_prediction(self, example: dspy.Example, prediction: dspy.Prediction) -> float:
        sample = self._samples_by_id[example.id]
        response = require_response_text(prediction.answer)
        # `prefer_letter` is positional because a user's task may give the parameter another name.
        answer = self.dataset.task.answer_in(response, sample, False)
        return self.scorer.score(sample, answer, dict(prediction.items()) | {"answer": response})

    def format_feedback(self, example: dspy.Example) -> str:
        return f"The right answer is: {example.answer}"

    def explain_failures(
        self, program: dspy.Module, mistakes: Sequence[tuple[dspy.Example, dspy.Prediction]]
    ) -> list[str | None]:
        """Ask the steps of each wrongly answered question, and describe the one that fails, if it is found."""
        answers = {example.id: str(prediction.answer) for example, prediction in mistakes}
        samples = [self._samples_by_id[sample_id] for sample_id in answers]
        texts = describe_failures(program, self.dataset, samples, answers, self.image_directory, self.input_columns)
        return [texts.get(example.id) for example, _ in mistakes]


@dataclass(frozen=True)
class PathMatchObjective:
    """The triplet F1 of the predicted path or, for a sample with only a gold hop count, whether the count matches.

    Attributes:
        is_from_program: Whether the gold paths are derived from GQA's functional programs.
        needs_model_for_demos: Whether some samples have no caption, which a demo needs and a model must generate.
    """

    is_from_program: bool
    needs_model_for_demos: bool

    def is_usable(self, sample: Sample) -> bool:
        return sample.hops is not None and all(sample.get_path_inputs().values())

    def get_gold(self, sample: Sample) -> object:
        return sample.answer if sample.path is None else sample.path

    def build_example(self, sample: Sample) -> dspy.Example:
        inputs = sample.get_path_inputs()
        return dspy.Example(**inputs, path=sample.path, hops=sample.hops).with_inputs(*inputs)

    def build_demo(self, sample: Sample) -> dspy.Example | None:
        example = self.build_example(sample)
        if sample.path is None:  # A run that predicts the right hop count can still be bootstrapped into a demo.
            return example
        demo = build_demonstration(sample, Caption(), self.is_from_program)
        if demo is None:
            return None
        return example.copy(caption=demo.caption, triplets=demo.triplets).with_inputs(*sample.get_path_inputs())

    def score_prediction(self, example: dspy.Example, prediction: dspy.Prediction) -> float:
        predicted_path = prediction.path if "path" in prediction else prediction.triplets
        if example.path is None:
            return float(len(predicted_path) == example.hops)
        counts = count_triplets(predicted_path, example.path, is_caption="question" not in example)
        return compute_triplet_scores([counts])["triplet_f1"] / 100

    def format_feedback(self, example: dspy.Example) -> str:
        if example.path is None:
            return f"The right number of triplets is {example.hops}."
        return f"The right triplets are: {TripletList().write(example.path)}"


class QuestionMatchObjective:
    """Whether the question generated from a chain equals GQA's question for it, after stemming."""

    needs_model_for_demos = False

    def is_usable(self, sample: Sample) -> bool:
        return is_dvqa_sample(sample)

    def get_gold(self, sample: Sample) -> object:
        return sample.question

    def build_example(self, sample: Sample) -> dspy.Example:
        example = dspy.Example(chain=sample.chain, answer=sample.answer, question=sample.question)
        return example.with_inputs("chain", "answer")

    def build_demo(self, sample: Sample) -> dspy.Example:
        return self.build_example(sample)

    def score_prediction(self, example: dspy.Example, prediction: dspy.Prediction) -> float:
        return float(stem_phrase(prediction.question) == stem_phrase(example.question))

    def format_feedback(self, example: dspy.Example) -> str:
        return f"The real question is: {example.question}"
