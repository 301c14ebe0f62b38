"""An exported program for plain DSPy. `load_program()` returns it with the instructions and demos in `state.json`.

DSPy's adapter formats its own prompts. For the request that was evaluated, use `render.py`.
"""

import json
from pathlib import Path
from typing import Any

import dspy

_FIELD_TYPES = {"image": list[dspy.Image], "choices": list[str], "rationale": list[str]}


def _build_predictor(inputs: list[str], output: str) -> dspy.Predict:
    fields = {name: (_FIELD_TYPES.get(name, str), dspy.InputField()) for name in inputs}
    fields[output] = (_FIELD_TYPES.get(output, str), dspy.OutputField())
    return dspy.Predict(dspy.make_signature(fields))


class Program(dspy.Module):
    """Runs its predictors in order. Each receives the inputs and the earlier outputs that its signature names.

    Args:
        name: `direct`, `cot` or `apcot`.
    """

    def __init__(self, name: str) -> None:
        super().__init__()
        inputs = ["image", "question", "choices"]
        if name == "direct":
            self.predict = _build_predictor(inputs, "answer")
            return
        if name == "apcot":
            self.guess = _build_predictor(inputs, "answer")
            inputs = [*inputs, "possible_answer"]
        self.reason = _build_predictor(inputs, "rationale")
        self.conclude = _build_predictor(["image", "rationale", "question", "choices"], "answer")

    def load_state(self, state: dict[str, Any], **options: Any) -> None:
        """Load DSPy's state, and convert the demos' data URLs to images."""
        super().load_state(state, **options)
        for predictor in self.predictors():
            predictor.demos = [demo | {"image": list(map(dspy.Image, demo["image"]))} for demo in predictor.demos]

    def forward(self, image: Any, question: str, choices: list[str] | None = None) -> dspy.Prediction:
        """Answer `question` about `image`, which is a `dspy.Image`, a list of them, or None."""
        images = [image] if isinstance(image, dspy.Image) else list(image or ())
        values = {"image": images, "question": question, "choices": choices or []}
        outputs: dict[str, Any] = {}
        for predictor in self.predictors():
            available = values | outputs | {"possible_answer": outputs.get("answer")}
            outputs.update(predictor(**{name: available[name] for name in predictor.signature.input_fields}).items())
        return dspy.Prediction(**outputs)


def load_program() -> Program:
    """Load `state.json` from this file's directory."""
    state_file = Path(__file__).with_name("state.json")
    program = Program(json.loads(state_file.read_bytes())["metadata"]["program"])
    program.load(state_file)
    return program
