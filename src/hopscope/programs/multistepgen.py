"""The `multistepgen` program: generate a multi-hop question from a reasoning chain, one hop at a time."""

from typing import TypedDict

import dspy

from hopscope.backends.adapter import get_trained_model
from hopscope.core.chains import NAME, Chain, format_chain_answer
from hopscope.heuristics.guides.chain_question import ChainQuestionGuide
from hopscope.predict.guide import Guide
from hopscope.predict.method import Method
from hopscope.predict.predictor import Predictor, build_sampling_config
from hopscope.programs.bank import load_built_in_demos
from hopscope.signatures.question_generation import (
    FollowTemplate,
    RewriteQuestion,
    WriteQuestion,
    format_generator_template,
)


class GeneratorInputs(TypedDict):
    """The inputs of `FollowTemplate`."""

    image: dspy.Image | None
    template: str


class MultiStepGen(Method):
    """Writes a chain's 1-hop question, then rewrites it for each further link (MultiStepGen's rewriting module).

    Args:
        guide: The guide of both steps, or None for none.
        trained: A model from `train generator`, or its role in the config. It replaces both steps, and sees the image.
        without: The ablation with which that model was trained, if any.

    Example:
        >>> chain = Chain("kite", (Link("holding", "man", False), Link("on", "beach", True)))
        >>> MultiStepGen()(chain=chain, answer="kite").question
        'What is the man on the beach holding?'
    """

    def __init__(
        self,
        guide: Guide | None = ChainQuestionGuide(),
        trained: dspy.LM | str | None = None,
        without: str | None = None,
    ) -> None:
        super().__init__()
        self.trained = trained
        self.without = without
        write_demos = []
        rewrite_demos = []
        for demo in load_built_in_demos("multistepgen"):
            chain = Chain.from_lists(demo["head"], demo["links"])
            simpler_question, question = demo["questions"]
            answer = demo.get("answer", chain.head)
            write_demos.append(dspy.Example(chain=chain.take_hops(1), answer=answer, question=simpler_question))
            rewrite_demos.append(
                dspy.Example(chain=chain, answer=answer, simpler_question=simpler_question, question=question)
            )
        self.write = Predictor(WriteQuestion, role="llm", demos=write_demos, guide=guide)
        self.rewrite = Predictor(RewriteQuestion, role="llm", demos=rewrite_demos, guide=guide)

    def forward(
        self, chain: Chain, answer: str, image: dspy.Image | None = None, seed: int | None = None, asks: str = NAME
    ) -> dspy.Prediction:
        """Generate the question of one chain.

        Args:
            chain: The reasoning chain, with at least one link.
            answer: The question's answer.
            image: The image, which only a trained model sees.
            seed: The seed for sampling the wording, or None for greedy decoding.
            asks: The query type: the head's "name", "color", "material" or "count", or "whether there is one".

        Returns:
            A prediction with the `question`, and in `simpler` the intermediate questions with fewer hops.
        """
        config = build_sampling_config(seed)
        answer = format_chain_answer(answer, asks)
        first_hop_count = len(chain.links) if self.without == "rewriting" else 1
        questions: list[str] = []
        for hop_count in range(first_hop_count, len(chain.links) + 1):
            prefix = chain.take_hops(hop_count)
            simpler_question = questions[-1] if questions else None
            if self.trained:
                inputs = build_generator_inputs(prefix, answer, simpler_question, image, self.without)
                prediction = dspy.Predict(FollowTemplate)(**inputs, lm=get_trained_model(self.trained), config=config)
            elif simpler_question:
                prediction = self.rewrite(chain=prefix, answer=answer, simpler_question=simpler_question, config=config)
            else:
                prediction = self.write(chain=prefix, answer=answer, config=config)
            questions.append(prediction.question)
        return dspy.Prediction(question=questions[-1], simpler=questions[:-1])


def build_generator_inputs(
    chain: Chain, answer: str, simpler_question: str | None, image: dspy.Image | None, ablation: str | None
) -> GeneratorInputs:
    """Build the inputs of a fine-tuned generator, for training and for inference.

    Args:
        chain: The reasoning chain.
        answer: The question's answer.
        simpler_question: The question with one hop less, if any.
        image: The image, if any.
        ablation: What to leave out: "answer", "rewriting" (the simpler question), "image", or None.

    Returns:
        The image and the text prompt.
    """
    template = format_generator_template(
        chain,
        answer=None if ablation == "answer" else answer,
        simpler_question=None if ablation == "rewriting" else simpler_question,
    )
    return GeneratorInputs(image=None if ablation == "image" else image, template=template)
