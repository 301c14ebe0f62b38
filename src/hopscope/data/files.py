"""Read text files and write files atomically, with errors that name the file and the location in it."""

import gc
import gzip
import hashlib
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from hopscope.errors import InputError, format_validation_error

MAX_FILE_BYTES = 2 * 2**30  # GQA's largest question file has 1.4 GB
# What parsing a record raises. `locate_error` turns these into an `InputError`.
RECORD_ERRORS = (ValueError, KeyError, TypeError)
_CHUNK_SIZE = 2**20

ModelT = TypeVar("ModelT", bound=BaseModel)


class InputRecord(BaseModel):
    """The base class for one record of a user's file, in which ids and answers may be written as numbers."""

    model_config = ConfigDict(coerce_numbers_to_str=True)


def validate_record(model: type[ModelT], value: Any, file: Path, location: str) -> ModelT:
    """Validate a parsed value against a pydantic model.

    Args:
        model: The expected schema.
        value: The parsed record.
        file: Its file, for the message.
        location: Its location in the file, such as "line 3".

    Returns:
        The validated instance.

    Raises:
        InputError: If `value` is invalid.
    """
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise locate_error(error, file, location) from None


def locate_error(error: Exception, file: Path, location: str | None = None) -> InputError:
    """Convert an exception from parsing a record to an `InputError` that names `file` and `location`."""
    if isinstance(error, ValidationError):
        cause = format_validation_error(error)
    elif isinstance(error, KeyError):
        cause = f"has no column {error}"
    else:
        cause = str(error)
    return InputError(f"{file}, {location}: {cause}" if location else f"{file}: {cause}")


def read_text(file: Path) -> str:
    """Read a UTF-8 text file, which may be gzip-compressed.

    Args:
        file: A regular file or a pipe. It is decompressed if its suffix is `.gz`.

    Returns:
        The text without a byte-order mark, and with every line ending as a line feed.

    Raises:
        InputError: If the file is unreadable, is not UTF-8, or exceeds `MAX_FILE_BYTES`.
    """
    try:
        validate_file_size(file, file.stat().st_size)
        open_file: Any = gzip.open if file.suffix.lower() == ".gz" else open
        with open_file(file, "rb") as stream, io.BytesIO() as buffer:
            # The size of a pipe, or of decompressed content, is known only while it is read.
            for chunk in iter(lambda: stream.read(_CHUNK_SIZE), b""):
                validate_file_size(file, buffer.tell() + len(chunk))
                buffer.write(chunk)
            with buffer.getbuffer() as view:
                text = str(view, "utf-8-sig")
        return text.replace("\r\n", "\n").replace("\r", "\n")
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{file}: {getattr(error, 'strerror', None) or error}") from error
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file}, line {line_number}: not UTF-8 text; save the file as UTF-8") from error


def validate_file_size(file: Path, byte_count: int) -> None:
    """Raise `InputError` if `byte_count`, the uncompressed size of `file`, exceeds `MAX_FILE_BYTES`."""
    if byte_count > MAX_FILE_BYTES:
        raise InputError(f"{file}: larger than the limit of {MAX_FILE_BYTES >> 30} GB")


def compute_text_sha256(text: str) -> str:
    """Return the hex digest of `text` in UTF-8. It is encoded in chunks, to avoid a second copy of a large file."""
    digest = hashlib.sha256()
    for start in range(0, len(text), _CHUNK_SIZE):
        digest.update(text[start : start + _CHUNK_SIZE].encode())
    return digest.hexdigest()


def compute_file_sha256(file: Path) -> str:
    """Return the hex digest of the content of `file`."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Disable the cyclic collector, which would repeatedly scan the long-lived objects of a large file or import."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def annotate_write_errors(file: Path) -> Iterator[None]:
    """Add the name of `file` to any `OSError`. The error for a full disk has no file name otherwise."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(file)) from error


@contextmanager
def open_atomic_writer(file: Path) -> Iterator[BinaryIO]:
    """Open a stream whose content replaces `file` on success. After any interruption `file` is still complete.

    Args:
        file: The destination. Its parent directories are created.

    Yields:
        A binary stream to a temporary file in the same directory.
    """
    temporary_file = file.with_name(f".{file.name}.part")
    with annotate_write_errors(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary_file.open("wb") as stream:
                yield stream
            temporary_file.replace(file)
        finally:
            temporary_file.unlink(missing_ok=True)


def encode_content(content: str | bytes) -> bytes:
    """Encode text as UTF-8, with lone surrogates escaped. Bytes are returned unchanged."""
    return content if isinstance(content, bytes) else content.encode(errors="backslashreplace")


def write_atomically(file: Path, content: str | bytes) -> None:
    """Replace `file` with `content`. See `open_atomic_writer`."""
    with open_atomic_writer(file) as stream:
        stream.write(encode_content(content))


def write_json(file: Path, value: Any) -> None:
    """Replace `file` with `value` as indented JSON."""
    write_atomically(file, format_json(value))


def format_json(value: Any) -> str:
    """Serialize `value` as indented JSON with a final line feed, without escaping non-ASCII characters."""
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"
