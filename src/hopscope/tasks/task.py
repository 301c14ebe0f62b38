"""The `Task` base class: how rows become samples, and how their answers are extracted, scored and submitted."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from hopscope.core.outlines import Outline
from hopscope.core.prompt import TaskPrompt, TaskQuestion
from hopscope.core.sample import Sample
from hopscope.data.files import write_atomically, write_json
from hopscope.data.scene_graphs import SceneGraph
from hopscope.data.tables import Table
from hopscope.tasks.choices import parse_inline_choices
from hopscope.tasks.column_roles import ColumnResolver
from hopscope.tasks.extraction import Extraction, extract_answer, is_letter_gold
from hopscope.tasks.gold_choices import resolve_gold_choices
from hopscope.tasks.record_parser import RecordParser

_MIN_VOTES = 5


@dataclass(frozen=True, slots=True)
class ScoredSample:
    """A sample with its extracted answer, which is None if the sample failed, and its score from 0 to 1."""

    sample: Sample
    answer: str | None
    score: float


class Task:
    """The task for any table of questions. A benchmark is a subclass that overrides what differs.

    Attributes:
        name: The value of `--task`. It defaults to the class name in lower case.
        description: One line for `hopscope tasks`.
        metric: A metric's name, or a DSPy-style function. None selects the metric from the samples.
        groups: The columns by which every summary is also broken down.
        columns: By role, the columns that have no known name.
        images_beside_file: Whether the image directory defaults to the directory of the question file.
        choice_index_base: The number of the first choice if gold answers are indexes, or None to infer it.
        max_tokens: The token budget of the benchmark's prompt, or None if it sets none.
        submission_file: The name of the file that `write_submission` writes.
        hub_dataset: The Hugging Face data set whose layout `recognizes` accepts.
        requires_same_setting: Whether a run can be scored only with the `--multiple-choice` value that it ran with.
    """

    name: ClassVar[str] = "table"
    description: ClassVar[str] = "Any table of questions"
    metric: Any = None
    groups: ClassVar[Sequence[str]] = ()
    columns: ClassVar[Mapping[str, str]] = {}
    images_beside_file: ClassVar[bool] = True
    choice_index_base: int | None = None
    max_tokens: ClassVar[int | None] = None
    submission_file: ClassVar[str | None] = None
    hub_dataset: ClassVar[str | None] = None
    requires_same_setting: ClassVar[bool] = False

    def __init__(
        self, header: Mapping[str, Any], roles: ColumnResolver, multiple_choice: bool, keep_images: bool
    ) -> None:
        """Prepare to parse one source.

        Args:
            header: The members of a JSON file other than its rows, and the source's `file_name`.
            roles: The resolver that maps roles to the source's columns.
            multiple_choice: The value of `--multiple-choice`.
            keep_images: Whether embedded images are copied to the cache, so that a model can read them.
        """
        self.header = header
        self.roles = roles
        self.multiple_choice = multiple_choice
        self.keep_images = keep_images
        self._record_parser = RecordParser(roles, keep_images)

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())

    # Reading questions

    @classmethod
    def recognizes(cls, table: Table) -> bool:
        """Tell whether `table` has this task's official or Hugging Face layout."""
        return False

    @classmethod
    def read_records(cls, path: Path) -> list[dict[str, Any]] | None:
        """Read questions or predictions in a format of the benchmark's own. Return None if `path` has another."""
        return None

    def expand_record(self, record: dict[str, Any]) -> list[dict[str, Any]]:
        """Return one row for each question of `record`."""
        return [record]

    def sample(self, record: dict[str, Any]) -> Sample:
        """Parse one row.

        Args:
            record: The row's cells, by column name.

        Returns:
            The sample. Columns without a role become its `metadata`. An empty id is later set to the row's number.
        """
        has_default_image = type(self).get_image_name is not Task.get_image_name
        return self._record_parser.parse(record, self.get_image_name if has_default_image else None)

    def get_image_name(self, record: dict[str, Any]) -> str:
        """Return the image's file name for a `record` that has no image column."""
        return ""

    def build_outlines(self, samples: Sequence[Sample], scene_graphs: Mapping[str, SceneGraph]) -> dict[str, Outline]:
        """Outline the `samples` that have a `functional_program`, by id, so that a diagnosis can write their steps."""
        return {}

    def finalize_samples(self, samples: list[Sample]) -> list[Sample]:
        """Return `samples` after the steps that need all rows, such as resolving gold letters to choices."""
        return resolve_gold_choices(samples, self.has_lettered_choices, self.choice_index_base)

    @property
    def has_lettered_choices(self) -> bool:
        """Whether the source labels its choices, so that "A" in a predictions file is a letter and not a text."""
        return self._record_parser.has_lettered_choices

    # Prompting

    def build_prompt(self, sample: Sample) -> TaskPrompt | None:
        """Build the benchmark's prompt for `sample`. Return None to leave the wording to the program."""
        return None

    def build_question(self, sample: Sample) -> TaskQuestion:
        """Build a program's `question` input.

        Args:
            sample: The sample to ask about.

        Returns:
            The hint and the question on separate lines, as a string that also carries the benchmark's prompt.
        """
        text = f"{sample.hint}\n{sample.question}" if sample.hint else sample.question
        return TaskQuestion(text, self.build_prompt(sample), sample.choices)

    # Reading predictions

    def is_submission(self, table: Table) -> bool:
        """Tell whether `table` holds extracted answers, which are scored as they stand."""
        return False

    def get_prediction_columns(self) -> Sequence[str]:
        """Return the columns that hold the prediction in the benchmark's result files, in order of preference."""
        return ()

    def normalize_id(self, sample_id: str) -> str:
        """Return the key by which `sample_id` is paired with the ids of a predictions file."""
        return sample_id

    def normalize_question(self, text: str) -> str:
        """Return the key by which the question `text` is paired with the prompts of a predictions file."""
        return text

    def attach_prediction_choices(self, sample: Sample, choices: Sequence[str]) -> Sample:
        """Return `sample` of an answer key with the `choices` that a predictions file lists, if scoring needs them."""
        return sample

    # Scoring

    def get_default_metric(self, samples: Sequence[Sample]) -> Any:
        """Select the metric for a source.

        Args:
            samples: All samples of the source.

        Returns:
            `metric` if it is set; else `choice` for choices, `vqa` if most rows hold votes, and `normalized`.
        """
        if self.metric:
            return self.metric
        if any(sample.choices or _has_inline_choices(sample) for sample in samples):
            return "choice"
        answer_lists = [sample.answers for sample in samples if sample.answers]
        vote_lists = [answers for answers in answer_lists if len(answers) >= _MIN_VOTES]
        # Accepted answers are all different, whereas annotators' votes repeat.
        repeating_count = sum(len(set(answers)) < len(answers) for answers in vote_lists)
        are_votes = 2 * len(vote_lists) > len(answer_lists) and 2 * repeating_count >= len(vote_lists)
        return "vqa" if are_votes else "normalized"

    @classmethod
    def extract_answer(cls, response: str, sample: Sample, prefer_letter: bool) -> Extraction:
        """Apply hopscope's own extractor to `response`. The arguments are those of `answer_in`."""
        return extract_answer(response, sample, prefer_letter)

    @classmethod
    def answer_in(cls, reply: str, sample: Sample, prefer_letter: bool) -> str:
        """Extract the answer that is scored and submitted. A benchmark overrides this with its official parser.

        Args:
            reply: The response, without reasoning blocks.
            sample: The sample that the response answers.
            prefer_letter: Whether the response "A" is the first choice even if another choice's text is "A". It is
                False for the answers of a program, which gives a choice as its text.

        Returns:
            The answer.
        """
        return cls.extract_answer(reply, sample, prefer_letter).answer

    def combine(self, scores: dict[str, float], samples: Sequence[Sample]) -> dict[str, float]:
        """Merge the scores of rows that form one question.

        Args:
            scores: The score of each row, by id.
            samples: The samples of those rows.

        Returns:
            The scores that count, by id.
        """
        return scores

    def figures(self, scored: Sequence[ScoredSample]) -> dict[str, float]:
        """Compute further results from the non-empty `scored`, by name, for the summary's `metrics`."""
        return {}

    # Submitting

    def submission(self, answers: Sequence[tuple[Sample, str]]) -> Any:
        """Build the content of the leaderboard's file.

        Args:
            answers: Each sample with its answer, which is empty if the sample failed.

        Returns:
            A JSON value, or None if the task has no submission file.
        """
        return None

    def write_submission(self, directory: Path, answers: Sequence[tuple[Sample, str]]) -> None:
        """Write the result of `submission`, if there is one.

        Args:
            directory: The run directory.
            answers: Each sample with its answer, which is empty if the sample failed.
        """
        content = self.submission(answers)
        if content is None:
            return
        file = directory / (self.submission_file or "submission.json")
        if file.suffix == ".jsonl":
            write_atomically(file, "".join(json.dumps(row) + "\n" for row in content))
        else:
            write_json(file, content)


def _has_inline_choices(sample: Sample) -> bool:
    return is_letter_gold(sample) and bool(parse_inline_choices(sample.question))
