"""GQA: compositional questions with functional programs. Generated question sets have this format too."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import AliasChoices, Field

from hopscope.core.outlines import Outline
from hopscope.core.sample import Sample
from hopscope.data.cells import parse_metadata
from hopscope.data.embedded_images import extract_image_names
from hopscope.data.files import InputRecord
from hopscope.data.scene_graphs import SceneGraph
from hopscope.data.tables import Table
from hopscope.tasks.benchmarks.base import Benchmark
from hopscope.tasks.gqa_outlines import build_gqa_outlines
from hopscope.tasks.gqa_programs import (
    GqaOperation,
    InvalidProgramError,
    build_gold_chain,
    build_gold_path,
    count_official_steps,
    serialize_program,
)
from hopscope.tasks.metrics import METRICS


class GqaRecord(InputRecord):
    """One question. `image` is joined from the Hugging Face copy; the fields after it occur in generated sets."""

    id: str = Field("", validation_alias=AliasChoices("id", "questionId", "question_id"))
    question: str = Field(min_length=1)
    image_id: str = Field(alias="imageId")
    answer: str | None = None
    balanced: bool = Field(True, alias="isBalanced")
    semantic: list[GqaOperation] | None = None
    image: Any = None
    image_file: str | None = Field(None, alias="imageFile")
    more_images: tuple[str, ...] = Field((), alias="moreImages")
    format_version: Literal[1] | None = Field(None, alias="formatVersion")
    answers: tuple[str, ...] = ()
    choices: tuple[str, ...] | None = None
    hops: Any = None
    hint: str | None = None


# The keys that do not become metadata. They include GQA's bulky annotations: the training split has 943,000 records.
RESERVED_KEYS = {field.alias or name for name, field in GqaRecord.model_fields.items()}
RESERVED_KEYS |= {"questionId", "question_id", "fullAnswer", "semanticStr", "annotations", "entailed", "equivalent"}
RESERVED_KEYS |= {"groups", "types", "chain", "chainObjects", "simplerQuestions", "original", "bridge", "metric"}
RESERVED_KEYS |= {"ladder", "answersWithoutLastHop"}


class GqaTask(Benchmark):
    """The GQA benchmark, scored on its balanced questions."""

    name = "gqa"
    description = "GQA: compositional questions, with accuracy by hops, kind and steps"
    metric = "gqa"
    images_beside_file = False
    max_tokens = 16
    submission_file = "submission.json"
    hub_dataset = "lmms-lab-encoder/GQA"

    @classmethod
    def recognizes(cls, table: Table) -> bool:
        if not table.has_columns("question") or "imageId" not in table.first_record:
            return False
        is_hub_copy = table.has_columns("is_balanced") and table.kind not in ("JSON", "CSV")
        return is_hub_copy or (table.kind == "JSON" and not table.has_columns("image"))

    def sample(self, record: dict[str, Any]) -> Sample:
        entry = GqaRecord.model_validate(record)
        if entry.format_version and record.get("metric") in METRICS:
            self.metric = record["metric"]  # An expanded set keeps the metric of its source questions.
        metadata = {name: parse_metadata(value) for name, value in record.items() if name not in RESERVED_KEYS}
        if isinstance(record.get("types"), dict):
            metadata |= record["types"]
        return Sample(
            id=entry.id,
            image=self._get_image(entry),
            question=entry.question,
            answers=entry.answers or ((entry.answer,) if entry.answer else ()),
            choices=entry.choices,
            more_images=entry.more_images,
            counted=entry.balanced,
            metadata=metadata,
            hint=entry.hint,
            **_build_program_labels(entry),
        )

    def build_outlines(self, samples: Sequence[Sample], scene_graphs: Mapping[str, SceneGraph]) -> dict[str, Outline]:
        return build_gqa_outlines(samples, scene_graphs)

    def is_submission(self, table: Table) -> bool:
        return isinstance(table.first_record, dict) and table.first_record.keys() == {"questionId", "prediction"}

    def submission(self, answers: Sequence[tuple[Sample, str]]) -> Any:
        return [{"questionId": sample.id, "prediction": answer} for sample, answer in answers]

    def _get_image(self, entry: GqaRecord) -> str:
        if entry.image is not None:
            return next(iter(extract_image_names(entry.image, self.keep_images)), "")
        return f"{entry.image_id}.jpg" if entry.image_file is None else entry.image_file


def _build_program_labels(entry: GqaRecord) -> dict[str, Any]:
    """Return the `Sample` fields that derive from the record's program."""
    if entry.semantic is None:  # The test splits and expanded questions have no program.
        return {"hops": entry.hops} if entry.format_version and isinstance(entry.hops, int) else {}
    try:
        path = build_gold_path(entry.semantic, entry.answer)
    except InvalidProgramError as error:
        return {"path_error": str(error)}
    return {
        "path": path,
        "hops": len(path),
        "kind": "open" if entry.semantic[-1].operation == "query" else "binary",
        "chain": build_gold_chain(entry.semantic, path),
        "steps": count_official_steps(entry.semantic),
        "functional_program": serialize_program(entry.image_id, entry.semantic),
    }
