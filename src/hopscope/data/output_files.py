"""Write the output files that users name, without overwriting a file that they created or edited.

A hidden checksum file beside each output holds the hash of what hopscope wrote. It works for every format, and moves
with the directory.
"""

import hashlib
from pathlib import Path

from hopscope.data.files import compute_file_sha256, encode_content, write_atomically
from hopscope.errors import InputError


def validate_output_path(path: str | Path) -> Path:
    """Check that an output file may be written. Call it before any long computation.

    Args:
        path: The file that the user named.

    Returns:
        `path` as a `Path`.

    Raises:
        InputError: If it is a directory, or a non-empty file that hopscope didn't write or that was edited since.
    """
    file = Path(path)
    if file.is_dir() or not file.name:
        raise InputError(f"{file}: is a directory; name the file to write")
    if file.exists() and not _is_replaceable(file):
        if _get_checksum_path(file).exists():
            cause = "was edited after hopscope wrote it"
        else:
            cause = "exists, and was not written by hopscope"
        raise InputError(f"{file}: {cause}; choose another name, or delete it")
    return file


def write_output(file: Path, content: str | bytes) -> None:
    """Write an output file and its checksum file.

    Args:
        file: The destination. It is validated again, because it may have been edited during the computation.
        content: Text, which is written as UTF-8, or bytes.

    Raises:
        InputError: As `validate_output_path`.
    """
    encoded = encode_content(content)
    checksums = [hashlib.sha256(encoded).hexdigest()]
    if validate_output_path(file).exists():
        checksums.append(compute_file_sha256(file))  # the old content stays replaceable if the write is interrupted
    write_atomically(_get_checksum_path(file), "\n".join(checksums) + "\n")
    write_atomically(file, encoded)


def _is_replaceable(file: Path) -> bool:
    if not file.is_file():
        return False
    if file.stat().st_size == 0:
        return True
    checksum_file = _get_checksum_path(file)
    return checksum_file.is_file() and compute_file_sha256(file) in checksum_file.read_text(errors="replace").split()


def _get_checksum_path(file: Path) -> Path:
    return file.with_name(f".{file.name}.sha256")
