"""Cache bytes on disk within a size limit, with background writes and checksums."""

import hashlib
import json
import logging
import time
import zlib
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import diskcache

from hopscope.config import get_cache_directory

logger = logging.getLogger(__name__)

CACHE_VERSION = 1  # increment when a change to hopscope gives other results for the same inputs
CacheValue = bytes | Callable[[], bytes]
_WRITE_DELAY_SECONDS = 0.05
_MAX_PENDING_LAZY_VALUES = 128
# Keyed by directory, which several DiskCache objects may share.
_pending_writes: defaultdict[Path, dict[str, CacheValue]] = defaultdict(dict)


def compute_fingerprint(*parts: Any) -> str:
    """Hash JSON values.

    Args:
        parts: Values that `json.dumps` accepts. The order of dictionary keys has no effect.

    Returns:
        The SHA-256 digest in hexadecimal, which is the same in every process.
    """
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


class DiskCache:
    """A key-value cache in the cache directory, which evicts its oldest entries.

    A full, read-only or corrupt cache costs only speed: it is disabled after one warning. A corrupt value is a miss.

    Args:
        name: The cache's name, which determines its subdirectory.
        size_mb: The size limit. 0 disables the cache.
    """

    def __init__(self, name: str, size_mb: int = 64) -> None:
        self._directory = get_cache_directory() / f"{name}-{CACHE_VERSION}"
        self._is_enabled = size_mb > 0
        self._pending = _pending_writes[self._directory]
        self._reader = _get_executor(f"{name}-reader")
        self._writer = _get_executor(f"{name}-writer")
        self._is_write_scheduled = False
        self._database = self._run_in_reader(lambda: _open_database(self._directory, size_mb))

    def get(self, key: str) -> bytes | None:
        """Return the value of `key`, or None if it is missing or corrupt."""
        pending = self._pending.get(key)
        if self._is_enabled and pending is not None:
            return _resolve_value(pending)
        value, checksum = self._run_in_reader(lambda: self._database.get(key, tag=True)) or (None, None)
        # Without the checksum, corruption inside a value would give wrong answers and no error.
        return value if isinstance(value, bytes) and checksum == zlib.crc32(value) else None

    def put(self, key: str, value: CacheValue) -> None:
        """Store a value without waiting for the disk.

        Args:
            key: The entry's key.
            value: The bytes, or a function that the writer thread calls to get them. Use a function for a large
                value: it is dropped if the disk falls behind.
        """
        if not self._is_enabled or (callable(value) and len(self._pending) >= _MAX_PENDING_LAZY_VALUES):
            return
        self._pending[key] = value
        if not self._is_write_scheduled:
            self._is_write_scheduled = True
            self._writer.submit(self._run_guarded, self._write_pending)

    def flush(self) -> None:
        """Wait until all stored values are on disk."""
        self._writer.submit(lambda: None).result()

    def _write_pending(self) -> None:
        """Wait briefly for more values, then write all pending ones in one transaction."""
        time.sleep(_WRITE_DELAY_SECONDS)
        self._is_write_scheduled = False
        batch = self._pending.copy()
        try:
            values = {key: _resolve_value(value) for key, value in batch.items()}
            with self._database.transact():
                for key, value in values.items():
                    self._database.set(key, value, tag=zlib.crc32(value))
            self._database.cull()
        finally:
            for key in batch:
                del self._pending[key]

    def _run_in_reader(self, operation: Callable[[], Any]) -> Any:
        return self._reader.submit(self._run_guarded, operation).result() if self._is_enabled else None

    def _run_guarded(self, operation: Callable[[], Any]) -> Any:
        """Run a database operation, and disable the cache if it fails."""
        try:
            return operation() if self._is_enabled else None
        except Exception as error:  # a corrupt database can raise any exception
            logger.warning("disabling the cache %s, which is safe to delete: %s", self._directory, error)
            self._is_enabled = False
            return None


def _resolve_value(value: CacheValue) -> bytes:
    return value() if callable(value) else value


@cache
def _get_executor(name: str) -> ThreadPoolExecutor:
    """Return a single-thread executor. diskcache opens files for each thread, and a run has hundreds of threads."""
    return ThreadPoolExecutor(1, thread_name_prefix=f"hopscope-{name}")


@lru_cache(maxsize=8)  # each database keeps five files open
def _open_database(directory: Path, size_mb: int) -> diskcache.Cache:
    # Without `cull_limit=0`, each `set` runs three more queries to find entries to evict.
    return diskcache.Cache(str(directory), size_limit=size_mb * 2**20, cull_limit=0)
