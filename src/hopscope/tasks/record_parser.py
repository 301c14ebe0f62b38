"""Parse one record of any question table into a `Sample`. `Task.sample` calls this for tables of no special layout."""

import json
from collections.abc import Callable
from typing import Any

from hopscope.core.sample import Sample
from hopscope.data.cells import (
    is_blank,
    is_missing,
    normalize_column_name,
    parse_id,
    parse_list,
    parse_metadata,
    parse_text,
)
from hopscope.data.embedded_images import is_image_file_name
from hopscope.tasks.choice_columns import ChoiceColumnReader
from hopscope.tasks.column_roles import ColumnResolver
from hopscope.tasks.gold_paths import pop_path_labels
from hopscope.tasks.image_columns import (
    ImageColumnReader,
    RecordImages,
    rewrite_placeholders,
    validate_no_unnamed_image,
)


class RecordParser:
    """Parses the records of one table.

    Args:
        resolver: Finds the column for each role.
        keep_images: Whether the images will be sent to a model. If so, embedded images are copied to the cache, and a
            record that refers to an image that would not be sent is an error.
    """

    def __init__(self, resolver: ColumnResolver, keep_images: bool) -> None:
        self._resolver = resolver
        self._keep_images = keep_images
        self._image_reader = ImageColumnReader(resolver, keep_images)
        self._choice_reader = ChoiceColumnReader(resolver)

    @property
    def has_lettered_choices(self) -> bool:
        """Whether any record so far has labeled its choices with letters."""
        return self._choice_reader.has_lettered_choices

    def parse(self, record: dict[str, Any], get_default_image: Callable[[dict[str, Any]], str] | None = None) -> Sample:
        """Parse one record.

        Args:
            record: The cells by column name.
            get_default_image: Returns the image name of a record that has no image, or "".

        Returns:
            The sample. Its id and question are "" if the record has none, and its gold answers are as written:
            `resolve_gold_choices` needs the whole file. Columns without a role, and the hint, are its `metadata`.

        Raises:
            ValueError: If a cell is invalid or a role is ambiguous.
        """
        remaining = dict(record)

        def pop_cell(role: str) -> Any:
            column = self._resolver.find_column(role, record)
            return None if column is None else remaining.pop(column, None)

        id_cell = pop_cell("id")
        sample_id = "" if is_blank(id_cell) else parse_id(id_cell)
        question = _parse_text_cell(pop_cell("question"))
        images = self._image_reader.extract_images(record, remaining)
        answer_column = self._resolver.find_column("answer", record)
        answers = parse_gold_answers(remaining.pop(answer_column, None), answer_column) if answer_column else ()
        choices = self._choice_reader.extract_choices(record, remaining)
        hint_column = self._resolver.find_column("hint", record)
        hint = "" if hint_column is None or is_missing(record[hint_column]) else _parse_text_cell(record[hint_column])
        labels = pop_path_labels(remaining, self._resolver)

        if not images.names:
            default_image = get_default_image(record) if get_default_image else ""
            images = self._build_default_images(default_image, sample_id, remaining)
        hint, question, *choice_texts = rewrite_placeholders([hint, question, *choices], images, self._keep_images)
        # A gold answer may repeat the text of a choice, whose placeholder may have been rewritten.
        rewritten_choices = dict(zip(choices, choice_texts, strict=True))
        return Sample(
            id=sample_id,
            image=images.names[0] if images.names else "",
            more_images=tuple(images.names[1:]),
            question=question,
            hint=hint or None,
            answers=tuple(rewritten_choices.get(answer, answer) for answer in answers),
            choices=tuple(choice_texts) or None,
            hops=labels.hops,
            path=labels.path,
            caption=labels.caption,
            metadata={column: parse_metadata(cell) for column, cell in remaining.items()},
        )

    def _build_default_images(self, default_image: str, sample_id: str, remaining: dict[str, Any]) -> RecordImages:
        if not default_image and "image" not in self._resolver.used_columns:
            if self._keep_images:
                validate_no_unnamed_image(remaining)
            if is_image_file_name(sample_id):
                default_image = sample_id
        return RecordImages([default_image], {1: 1}) if default_image else RecordImages()


def parse_gold_answers(cell: Any, column: str) -> tuple[str, ...]:
    """Parse a cell of gold answers.

    Args:
        cell: One answer, or a list of answers or of VQA's `{"answer": ...}` objects. The list may be written as text.
        column: The column's name. Text such as "[0, 1]" is a list only in a column with a plural name, and is
            otherwise one answer: an interval, a point or a box.

    Returns:
        The answers that are not blank, as written.
    """
    items = parse_list(cell)
    is_numeric_list = len(items) > 1 and not any(isinstance(item, str | dict) for item in items)
    if isinstance(cell, str) and is_numeric_list and not normalize_column_name(column).endswith("s"):
        return (parse_text(cell),)
    answers = []
    for item in items:
        if isinstance(item, dict) and not item.keys() & {"answer", "text"}:
            raise ValueError(f"its {column} is an object; select one field, as in --column answer={column}.FIELD")
        answer = item.get("answer", item.get("text")) if isinstance(item, dict) else item
        if not isinstance(answer, list | tuple):
            answers.append(answer)
        elif len(answer) > 1 and all(isinstance(part, int | float) for part in answer):
            answers.append(json.dumps(answer))
        else:  # a list that was wrapped twice
            answers.extend(answer)
    return tuple(parse_text(answer) for answer in answers if not is_blank(answer))


def _parse_text_cell(cell: Any) -> str:
    """Parse a question or hint, which may be a list of lines."""
    lines = cell if isinstance(cell, list | tuple) else [cell]
    return "\n".join(parse_text(line) for line in lines if not is_blank(line))
