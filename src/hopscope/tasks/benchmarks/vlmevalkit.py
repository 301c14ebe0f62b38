"""MMBench, and other multiple-choice benchmarks in VLMEvalKit's TSV layout, with circular scoring."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase
from typing import ClassVar

from hopscope.core.prompt import TaskPrompt
from hopscope.core.sample import Sample
from hopscope.data.tables import Table
from hopscope.tasks.benchmarks.base import Benchmark
from hopscope.tasks.submissions import format_id, write_spreadsheet

_ROTATION_OFFSET = 10**6  # It is added to a question's index for each rotation of its choices.


class VlmevalkitTask(Benchmark):
    """A multiple-choice table with the columns `index`, `question`, `A`, `B` and so on."""

    name = "vlmevalkit"
    description = "MMBench and other multiple-choice tables of VLMEvalKit, with circular scoring"
    metric = "choice"
    groups = ("split", "l2-category", "category")
    columns: ClassVar = {"id": "index"}
    max_tokens = 1024
    submission_file = "submission.xlsx"
    hub_dataset = "lmms-lab-encoder/MMBench"

    @classmethod
    def recognizes(cls, table: Table) -> bool:
        return table.has_columns("index", "question", "a", "b")

    def finalize_samples(self, samples: list[Sample]) -> list[Sample]:
        """Resolve each image that is given as the index of the row that holds it."""
        samples_by_id = {sample.id: sample for sample in samples}
        resolved = []
        for sample in samples:
            source = samples_by_id.get(sample.image, sample)
            resolved.append(replace(sample, image=source.image, more_images=source.more_images))
        return super().finalize_samples(resolved)

    def format_question(self, sample: Sample) -> str:
        question = f"{sample.hint} {sample.question}" if sample.hint else sample.question
        return f"{question} There are several options:" if sample.choices else question

    def build_prompt(self, sample: Sample) -> TaskPrompt:
        return replace(super().build_prompt(sample), separator="\n\n")

    def combine(self, scores: dict[str, float], samples: Sequence[Sample]) -> dict[str, float]:
        """Compute MMBench's circular score: a question is correct only if every rotation of its choices is."""
        rotation_scores = defaultdict(list)
        for sample in samples:
            if sample.id in scores:
                base_id = _get_base_id(sample)
                rotation_scores[base_id if base_id in scores else sample.id].append(scores[sample.id])
        return {sample_id: min(values) for sample_id, values in rotation_scores.items()}

    def write_submission(self, directory: Path, answers: Sequence[tuple[Sample, str]]) -> None:
        """Write the table without its images, and with each answer's letter as `prediction`."""
        letters = ascii_uppercase[: max(len(sample.choices or ()) for sample, _ in answers)]
        other_columns = [name for name in answers[0][0].metadata if name not in ("prediction", "image_path", "hint")]
        has_hints = any(sample.hint for sample, _ in answers)
        rows: list[list[str | int | None]] = [
            ["index", "question", *(["hint"] if has_hints else []), *letters, *other_columns, "prediction"]
        ]
        for sample, answer in answers:
            choices = sample.choices or ()
            padding = [None] * (len(letters) - len(choices))
            hint = [sample.hint] if has_hints else []
            cells = [value and str(value) for value in map(sample.metadata.get, other_columns)]
            prediction = letters[choices.index(answer)] if answer in choices else answer
            rows.append([format_id(sample.id), sample.question, *hint, *choices, *padding, *cells, prediction])
        write_spreadsheet(directory / self.submission_file, rows)


def _get_base_id(sample: Sample) -> str:
    """Return the id of the unrotated question."""
    if "g_index" in sample.metadata:
        return str(sample.metadata["g_index"])
    return str(int(sample.id) % _ROTATION_OFFSET) if sample.id.isdecimal() else sample.id
