"""Your own module, on hopscope's engine.

hopscope eval DATA --images DIR --program examples/own_module.py:Brief --out runs/brief
python examples/own_module.py DATA DIR LIMIT [SETTING=VALUE...]
"""

import sys

import dspy

import hopscope


class AnswerBriefly(dspy.Signature):
    """Give a very brief answer."""

    image: dspy.Image = dspy.InputField()
    question: str = dspy.InputField()
    answer: hopscope.ShortAnswer = dspy.OutputField()


class Brief(dspy.Module):
    def __init__(self):
        super().__init__()
        self.answer = dspy.Predict(AnswerBriefly)

    def forward(self, image, question):
        return self.answer(image=image, question=question)


if __name__ == "__main__":
    data, images, limit, *settings = sys.argv[1:]
    hopscope.configure(hopscope.load_config(overrides=settings))
    devset = hopscope.load_devset(data, images, limit=int(limit))
    print(dspy.Evaluate(devset=devset, metric=hopscope.answer_metric)(Brief()).score)
