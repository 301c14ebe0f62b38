"""Programs and helpers that build the sources of a report without a model."""

import dspy
import pytest
from scripted import build_scripted_config

import hopscope

MARKUP_QUESTION = '</script><script>document.title="ran"</script><img src=x onerror="document.title=1">?'


class ConstantAnswer(dspy.Module):
    def __init__(self, text):
        super().__init__()
        self.text = text

    def forward(self, image, question):
        return dspy.Prediction(answer=self.text, logprob=float("nan"), path=[float("nan")])


def evaluate_scripted(data_file, program, run_directory, response="", **options):
    """Evaluate `program` on a scripted model that always gives `response`."""
    with pytest.MonkeyPatch.context() as patch:
        config, _ = build_scripted_config(patch, lambda _: response)
        return hopscope.evaluate(data_file, out=run_directory, program=program, config=config, **options)


def evaluate_constant(data_file, answer, run_directory, **options):
    return evaluate_scripted(data_file, ConstantAnswer(answer), run_directory, **options)
