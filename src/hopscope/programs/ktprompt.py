"""KtPrompt, which extracts a triplet path from a question and its answer, and the `ktprompt` program that uses it."""

from collections.abc import Sequence

import dspy

from hopscope.backends.adapter import get_trained_model
from hopscope.heuristics.image_references import verbalize_image_placeholders
from hopscope.predict.method import Method, build_prediction
from hopscope.predict.predictor import Predictor
from hopscope.programs.bank import Demonstration
from hopscope.programs.caption import Caption
from hopscope.programs.triplet_filter import FilterTriplets
from hopscope.programs.triplets import ExtractTriplets
from hopscope.signatures.answering import Answer, Images
from hopscope.signatures.path_extraction import AnswerFromTriplets, StatePath


class KtPrompt(Method):
    """The knowledge triplet-guided prompt (II-MMR, section 2.1.3): write a caption, extract its triplets, filter them.

    Args:
        bank: The demos to retrieve from. By default, the built-in bank.
        trained: A model from `train triplets`, or its role in the config. It generates the path in one call.

    Example:
        >>> KtPrompt()(question="What is the man holding?", answer="kite").path
        [Triplet(subject='man', relation='holding', object='kite')]
    """

    def __init__(self, bank: Sequence[Demonstration] | None = None, trained: dspy.LM | str | None = None) -> None:
        super().__init__()
        self.trained = trained
        self.caption = Caption(bank)
        self.extract = ExtractTriplets(bank)
        self.filter = FilterTriplets()

    def add_examples(self, bank: Sequence[Demonstration], replace: bool = False) -> None:
        """Add the demos of `bank` to both demo pools or, with `replace`, use them alone."""
        for step, step_with_bank in ((self.caption, Caption(bank)), (self.extract, ExtractTriplets(bank))):
            pool = step.predict.nearest
            new_pool = step_with_bank.predict.nearest
            step.predict.nearest = pool.with_demos(new_pool.demos, replace) if pool and new_pool else new_pool

    def forward(
        self, question: str | None = None, answer: str | None = None, caption: str | None = None
    ) -> dspy.Prediction:
        """Extract the reasoning path of a question and its answer, or of a caption.

        Args:
            question: The question. No step sees an image, so `<image N>` placeholders become words.
            answer: Its answer.
            caption: A statement to use instead of `question` and `answer`.

        Returns:
            A prediction with the triplets in `path`, the `caption`, and the triplets that the filter `dropped`.

        Raises:
            TypeError: If there is no `caption`, and `question` or `answer` is missing.
        """
        if caption is None and (question is None or answer is None):
            raise TypeError("KtPrompt takes a question and its answer, or a caption")
        if isinstance(question, str):
            question = verbalize_image_placeholders(question)
        if isinstance(answer, str):
            answer = verbalize_image_placeholders(answer)
        if self.trained:
            # This predictor is not an attribute, so that optimizers cannot edit the prompt the model was trained on.
            predict_path = dspy.Predict(StatePath)
            lm = get_trained_model(self.trained)
            path = predict_path(question=question, answer=answer, caption=caption, lm=lm).path
            return dspy.Prediction(path=path, caption=caption, dropped=[])
        if caption is None:
            caption = self.caption(question=question, answer=answer).caption
        filtered = self.filter(caption=caption, triplets=self.extract(caption=caption).triplets)
        return dspy.Prediction(path=filtered.triplets, caption=caption, dropped=filtered.dropped)


class KtAnswer(Method):
    """The `ktprompt` program (II-MMR, section 2.3): predict an answer, extract its triplets, and answer with them.

    Args:
        bank: The demos that `KtPrompt` retrieves from. By default, the built-in bank.
    """

    def __init__(self, bank: Sequence[Demonstration] | None = None) -> None:
        super().__init__()
        self.guess = dspy.Predict(Answer)
        self.find_path = KtPrompt(bank)
        self.conclude = Predictor(AnswerFromTriplets, role="answerer")

    def forward(self, image: Images, question: str, choices: list[str] | None = None) -> dspy.Prediction:
        """Answer one question.

        Args:
            image: The question's image, a list of images, or None.
            question: The question.
            choices: The options of a multiple-choice question.

        Returns:
            A prediction with `answer`, `logprob`, `first_answer`, its `caption`, and the triplets in `path`.
        """
        inputs = {"image": image, "question": question, "choices": choices}
        first_answer = self.guess(**inputs).answer
        extracted = self.find_path(question=question, answer=first_answer)
        final = self.conclude(**inputs, knowledge=extracted.path or None)
        return build_prediction(
            final.answer,
            final.get("logprob"),
            path=extracted.path,
            first_answer=first_answer,
            caption=extracted.caption,
        )
