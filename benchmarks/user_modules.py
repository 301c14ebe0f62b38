"""Modules as a user might first write them, for `optimizers.py` to tune."""

import json
import os
from pathlib import Path

import dspy


class SimpleAnswerer(dspy.Module):
    def __init__(self):
        super().__init__()
        signature = dspy.Signature("image: dspy.Image, question -> answer", "Answer with a word or a short phrase.")
        self.answer = dspy.Predict(signature)

    def forward(self, image, question):
        return self.answer(image=image, question=question)


class FindRelations(dspy.Signature):
    """List the relations in the caption, as subject, relation and object."""

    caption: str = dspy.InputField()
    triplets: list[tuple[str, str, str]] = dspy.OutputField()


class RelationExtractor(dspy.Module):
    """Extracts triplets, with the first twelve records of the tuning file as fixed demos."""

    def __init__(self):
        super().__init__()
        lines = (Path(os.environ["HOPSCOPE_DATA"]) / "paths/captions_tuning.jsonl").read_text().splitlines()[:12]
        self.find = dspy.Predict(FindRelations)
        self.find.demos = [dspy.Example(**json.loads(line)) for line in lines]

    def forward(self, caption):
        return self.find(caption=caption)
