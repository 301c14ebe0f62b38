"""Count parse failures in 1,000 calls with mixed output types: python benchmarks/parsing.py MODEL"""

import sys
from itertools import cycle
from typing import Literal

import dspy
import pydantic
from common import GQA_TUNING, build_config

import hopscope


class DetectedObject(pydantic.BaseModel):
    name: str
    count: int = pydantic.Field(ge=0, le=20)
    visible: bool


OUTPUT_TYPES = [hopscope.ShortAnswer, hopscope.Rationale, str, Literal["yes", "no", "unsure"], bool, int, float]
OUTPUT_TYPES += [list[str], list[int], DetectedObject]


def build_predictor(output_type):
    fields = {
        "image": (dspy.Image, dspy.InputField()),
        "question": (str, dspy.InputField()),
        "answer": (output_type, dspy.OutputField()),
    }
    return dspy.Predict(dspy.Signature(fields), max_tokens=32)


def main(model_name):
    hopscope.configure(build_config(f"vlm.model={model_name}", "engine.response_cache_mb=0"))
    examples = hopscope.load_devset(GQA_TUNING.questions, GQA_TUNING.images)[1000:2000]
    predictors = cycle([build_predictor(output_type) for output_type in OUTPUT_TYPES])
    calls = [(next(predictors), example.inputs()) for example in examples]
    results = dspy.Parallel(max_errors=len(calls), disable_progress_bar=True)(calls)
    print(f"{model_name}: {sum(result is None for result in results)} failures in {len(results)} calls")


if __name__ == "__main__":
    main(sys.argv[1])
