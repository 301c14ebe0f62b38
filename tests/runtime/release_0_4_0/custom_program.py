"""A user's program that calls no model. It fails on the question about the jar."""

import dspy


class FixedAnswer(dspy.Module):
    def __init__(self, answer="It is red"):
        super().__init__()
        self.answer = answer

    def forward(self, image, question):
        if "jar" in question:
            raise ValueError("no jar")
        return dspy.Prediction(answer=self.answer)


def is_long(example, prediction, trace=None):
    return len(prediction.answer) > 5
