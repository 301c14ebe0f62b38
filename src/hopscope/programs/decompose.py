"""The `decompose` program: split a question into steps, answer them in order with crops, then answer it."""

import dspy

from hopscope.grounding.crops import add_phrase_crop
from hopscope.heuristics.image_references import verbalize_image_placeholders
from hopscope.predict.method import Method, build_prediction
from hopscope.predict.predictor import Predictor
from hopscope.programs.bank import load_built_in_demos
from hopscope.signatures.answering import AnswerFromRationale, Images
from hopscope.signatures.decomposition import PlanSteps


class Decompose(Method):
    """Answer single-hop questions first. Each gets the earlier answers, and a crop if the grounder finds its object."""

    def __init__(self) -> None:
        super().__init__()
        demos = [dspy.Example(**demo) for demo in load_built_in_demos("decompose")]
        self.split = Predictor(PlanSteps, role="llm", demos=demos)
        self.answer_step = Predictor(AnswerFromRationale)
        self.conclude = Predictor(AnswerFromRationale, role="answerer")

    def forward(self, image: Images, question: str, choices: list[str] | None = None) -> dspy.Prediction:
        """Answer one question, in one model call for each step and two more.

        Args:
            image: The question's image, a list of images, or None.
            question: The question.
            choices: The options of a multiple-choice question.

        Returns:
            A prediction with `answer`, `logprob` and `path`, each step's question and answer.
        """
        path: list[str] = []
        distinct_steps = {step.question: step for step in self.split(question=question).steps}
        for step in distinct_steps.values():
            step_question = verbalize_image_placeholders(step.question)
            images = add_phrase_crop(image, step.look_at)
            answer = self.answer_step(image=images, rationale=path[:] or None, question=step_question).answer
            path.append(f"{step_question} {answer}.")
        final = self.conclude(image=image, rationale=path, question=question, choices=choices)
        return build_prediction(final.answer, final.get("logprob"), path=path)
