"""Read the samples of an Inspect AI evaluation log, in its `.json` or its `.eval` format."""

import json
import logging
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hopscope.data.cells import normalize_column_name, parse_id
from hopscope.data.column_names import KNOWN_COLUMN_NAMES, is_gold_column, is_prediction_column
from hopscope.data.files import validate_file_size
from hopscope.data.formats.chat_messages import extract_response_text, parse_turns
from hopscope.data.formats.records import LocatedRecords
from hopscope.errors import InputError

logger = logging.getLogger(__name__)

_ATTACHMENT_SCHEME = "attachment://"


def iter_eval_archive(file: Path) -> LocatedRecords:
    """Yield the member name and content of each sample in a `.eval` file, or raise `InputError`.

    The file is a ZIP archive, compressed with Zstandard or Deflate, with a `samples/ID_epoch_N.json` for each sample.
    """
    if sys.version_info >= (3, 14):
        import zipfile

        from compression.zstd import ZstdError
    else:
        from backports.zstd import ZstdError, zipfile

    try:
        with zipfile.ZipFile(file) as archive:
            # A sample that was logged again has two members of one name, of which `getinfo` returns the last.
            for name in dict.fromkeys(archive.namelist()):
                if name.startswith("samples/") and name.endswith(".json"):
                    validate_file_size(file, archive.getinfo(name).file_size)
                    yield name, json.loads(archive.read(name))
    except (zipfile.BadZipFile, ZstdError, zlib.error, OSError, EOFError, ValueError, RuntimeError) as error:
        raise InputError(f"{file}: can't be read as an Inspect log: {error}") from error


def is_inspect_sample(record: dict[str, Any]) -> bool:
    """Return whether `record` is Inspect's `EvalSample`."""
    return record.keys() >= {"id", "epoch", "input", "target"}


def select_first_epoch(records: LocatedRecords, file: Path) -> LocatedRecords:
    """Yield the samples of epoch 1, and warn if there are others: a question has one prediction."""
    has_warned = False
    for location, record in records:
        if not isinstance(record, dict) or parse_id(record.get("epoch", 1)) == "1":
            yield location, record
        elif not has_warned:
            has_warned = True
            logger.warning("%s: has several epochs, and only epoch 1 is read.", file)


def flatten_inspect_sample(sample: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Convert an `EvalSample` to a flat record.

    Args:
        sample: One sample of a log.

    Yields:
        One record with `id`, `question`, `answer`, `prediction` (None after an error), any `image` and `choices`,
        and those keys of the sample's metadata that would not compete for a role.
    """
    attachments = sample.get("attachments") or {}

    def resolve_attachment(value: Any) -> Any:
        if isinstance(value, str) and value.startswith(_ATTACHMENT_SCHEME):
            return attachments.get(value.removeprefix(_ATTACHMENT_SCHEME), value)
        return value

    messages = sample["input"] if isinstance(sample["input"], list) else [{"role": "user", "content": sample["input"]}]
    turn = parse_turns(messages)[-1]
    prediction = None if sample.get("error") else extract_response_text(sample.get("output"))
    record = {
        "id": sample["id"],
        "question": resolve_attachment(turn.question),
        "answer": sample["target"],
        "prediction": resolve_attachment(prediction),
    }
    if turn.images:
        record["image"] = [resolve_attachment(image) for image in turn.images]
    if sample.get("choices"):
        record["choices"] = sample["choices"]
    metadata = sample.get("metadata") or {}
    yield record | {key: value for key, value in metadata.items() if not _has_role(normalize_column_name(key))}


def _has_role(name: str) -> bool:
    return name in KNOWN_COLUMN_NAMES or is_gold_column(name) or is_prediction_column(name)
