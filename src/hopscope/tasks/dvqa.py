"""Read DVQA, MultiStepGen's data: GQA's open questions with one or two `relate` steps, each with its chain."""

from dataclasses import dataclass, replace
from pathlib import Path

from hopscope.core.chains import Chain
from hopscope.core.sample import Sample
from hopscope.errors import InputError
from hopscope.tasks.dataset import Dataset
from hopscope.tasks.question_reader import read_questions

_MAX_HOPS = 2


@dataclass(frozen=True)
class DvqaExample:
    """A GQA question with its gold chain.

    Attributes:
        sample: The question.
        chain: Its gold chain.
        answer: Its gold answer.
        single_hop_question: For a 2-hop question, a GQA question on the same image that has only its first link.
    """

    sample: Sample
    chain: Chain
    answer: str
    single_hop_question: str | None = None


def is_dvqa_sample(sample: Sample) -> bool:
    """Tell whether `sample` is an open question with a chain of one or two links."""
    return bool(sample.chain and len(sample.chain.links) <= _MAX_HOPS and sample.answer not in (None, "yes", "no"))


def read_dvqa(file: str | Path, limit: int | None = None) -> tuple[Dataset, list[DvqaExample]]:
    """Read the DVQA examples of a GQA question file.

    Args:
        file: The question file.
        limit: The number of questions to read from the start of the file, before selection.

    Returns:
        The whole data set, and its DVQA examples.

    Raises:
        InputError: If the file has no DVQA example.
    """
    dataset = read_questions(file, limit=limit)
    examples = [
        DvqaExample(sample, sample.chain, str(sample.answer))
        for sample in dataset.examples
        if sample.chain and is_dvqa_sample(sample)
    ]
    if not examples:
        raise InputError(f"{file}: has no open GQA question with one or two relate steps")
    single_hop_questions = {
        (example.sample.image, example.chain, example.answer): example.sample.question
        for example in examples
        if len(example.chain.links) == 1
    }
    for index, example in enumerate(examples):
        if len(example.chain.links) > 1:
            key = (example.sample.image, example.chain.take_hops(1), example.answer)
            examples[index] = replace(example, single_hop_question=single_hop_questions.get(key))
    return dataset, examples
