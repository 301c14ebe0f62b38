"""Transfer programs, images and model files to Ray workers that share no file system with the driver."""

import io
import pickle
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from ray import cloudpickle

from hopscope.backends.checkpoint import hash_file, hash_model_directory, list_model_files
from hopscope.backends.disk_cache import compute_fingerprint
from hopscope.config import Config, get_cache_directory
from hopscope.data.files import write_atomically
from hopscope.data.image_file import ImageFile, to_lazy_image
from hopscope.data.image_loader import LazyImage
from hopscope.errors import ImageError
from hopscope.user_code import USER_MODULE_PREFIX, find_imported_files, get_module_file, is_file_reference

_image_directory: ContextVar[Path] = ContextVar("image_directory")


@dataclass(frozen=True)
class FileBundle:
    """The driver's files that one config setting names.

    Attributes:
        digest: A hash of the content, which names the bundle's directory on a worker.
        files: Each file's path on the driver, by its path relative to that directory.
        entry: The setting's value relative to that directory. It is empty if the setting names the directory itself.
    """

    digest: str
    files: Mapping[str, Path]
    entry: str


FileBundles = dict[tuple[str, str], FileBundle]  # by config section and key


class _ImagePickler(cloudpickle.CloudPickler):
    """Pickles an `ImageFile` with its content."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ImageFile):
            try:
                return _restore_image, (value.path.name, to_lazy_image(value).read_bytes())
            except ImageError:  # the worker then fails on the same path, with the same message
                return ImageFile, (value.path,)
        return super().reducer_override(value)


def serialize_for_worker(value: Any) -> bytes:
    """Pickle a value with the content of its image files, and the code of the user's modules."""
    for module in _find_user_modules():
        cloudpickle.register_pickle_by_value(module)
    buffer = io.BytesIO()
    _ImagePickler(buffer).dump(value)
    return buffer.getvalue()


def deserialize_on_worker(payload: bytes, image_directory: Path) -> Any:
    """Unpickle a value.

    Args:
        payload: A result of `serialize_for_worker` from the same run. Never pass stored or untrusted data.
        image_directory: Where the value's images are written.

    Returns:
        The value.
    """
    _image_directory.set(image_directory)
    return pickle.loads(payload)


def get_transfer_directory() -> Path:
    """Create and return the cache directory in which a worker keeps transferred files."""
    directory = get_cache_directory() / "shipped"
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def collect_file_bundles(config: Config) -> FileBundles:
    """Find the local models, scene graphs and grounder code that a config names.

    Args:
        config: The driver's config.

    Returns:
        A bundle for each setting whose value is an existing path.
    """
    names = {(role, "model"): model.model for role, model in config.get_models().items() if model.has_local_weights}
    names["grounder", "model"] = config.grounder.model
    names["image_encoder", "model"] = config.image_encoder.model
    if config.grounder.scene_graphs:
        names["grounder", "scene_graphs"] = str(config.grounder.scene_graphs)
    bundles = {}
    for setting, name in names.items():
        path = Path(name).expanduser()
        if path.is_dir():
            files = {file.name: file for file in list_model_files(path)}
            bundles[setting] = FileBundle(hash_model_directory(path), files, "")
        elif path.exists():
            bundles[setting] = FileBundle(hash_file(path), {path.name: path}, path.name)
    source_name, _, object_name = config.grounder.kind.rpartition(":")
    if is_file_reference(config.grounder.kind) and Path(source_name).is_file():
        bundles["grounder", "kind"] = _bundle_source_files(Path(source_name).absolute(), object_name)
    return bundles


def localize_config(config: Config, bundles: FileBundles, fetch_file: Callable[[Path], bytes]) -> Config:
    """Fetch the bundles into this machine's cache, and point a config at the copies.

    Args:
        config: The driver's config.
        bundles: The result of `collect_file_bundles` on the driver.
        fetch_file: Returns the content of one of the driver's files. It is called only for files that are not cached.

    Returns:
        The config for this worker.
    """
    for (section_name, key), bundle in bundles.items():
        directory = get_transfer_directory() / bundle.digest
        directory.mkdir(exist_ok=True)
        with FileLock(directory / ".lock"):  # workers on one machine share the directory
            for relative_path, driver_path in bundle.files.items():
                if not (directory / relative_path).exists():
                    write_atomically(directory / relative_path, fetch_file(driver_path))
        local_path = directory / bundle.entry
        value = local_path if key == "scene_graphs" else str(local_path)
        section = getattr(config, section_name).model_copy(update={key: value})
        config = config.model_copy(update={section_name: section})
    return config


def _bundle_source_files(source_file: Path, object_name: str) -> FileBundle:
    """Bundle the file of a `file.py:object` reference with the files in its directory that it imports."""
    files = {
        file.relative_to(source_file.parent).as_posix(): file
        for file in sorted(find_imported_files(source_file))
        if file.is_relative_to(source_file.parent)
    }
    digest = compute_fingerprint({name: hash_file(file) for name, file in files.items()})
    return FileBundle(digest, files, f"{source_file.name}:{object_name}")


def _restore_image(name: str, content: bytes) -> ImageFile:
    # The file keeps its name, by which the scene graph grounder looks it up.
    file = _image_directory.get() / LazyImage.from_bytes(content).digest / name
    file.parent.mkdir(exist_ok=True)
    with FileLock(file.with_name(".lock")):  # another worker may be reading or writing it
        if not file.exists():
            write_atomically(file, content)
    return ImageFile(file)


def _find_user_modules() -> list[Any]:
    """Find the modules that were loaded from `file.py:object` references, and the others in their directories."""
    directories_by_module = {}
    for module in list(sys.modules.values()):
        file = get_module_file(module)
        if file:
            directories_by_module[module] = file.absolute().parent
    user_directories = {
        directory
        for module, directory in directories_by_module.items()
        if module.__name__.startswith(USER_MODULE_PREFIX)
    }
    return [module for module, directory in directories_by_module.items() if directory in user_directories]
