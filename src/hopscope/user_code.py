"""Resolve a built-in name or a `file.py:object` reference, and find the user files that such a file imports."""

import ast
import importlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from hopscope.errors import InputError, format_unknown_name

USER_MODULE_PREFIX = "hopscope_user_"  # of the names under which `load_object` registers files in `sys.modules`
_LIBRARY_DIRECTORIES = [
    Path(__file__).parent,
    Path(sysconfig.get_path("stdlib")),
    Path(site.getusersitepackages()),
    *map(Path, site.getsitepackages()),
]
_loaded_files: set[Path] = set()
_added_search_paths: set[str] = set()
_latest_sibling_files: set[Path] = set()  # the file that was loaded last, and those of its directory that it imports


def resolve_object(reference: Any, kind: str, built_ins: Mapping[str, Any], custom_form: str = "file.py:name") -> Any:
    """Resolve a task, metric, program, optimizer or grounder.

    Args:
        reference: A key of `built_ins` in any letter case, or `file.py:object`. Any other type is returned unchanged.
        kind: What is being resolved, such as "metric", for the error message.
        built_ins: The built-in objects by lowercase name.
        custom_form: How the error message tells users to name their own object.

    Returns:
        The object.

    Raises:
        InputError: If the name is unknown, or the file cannot be loaded.
    """
    if not isinstance(reference, str):
        return reference
    if is_file_reference(reference):
        return load_object(reference)
    if reference.lower() not in built_ins:
        raise InputError(f"{format_unknown_name(kind, reference, built_ins)}; your own is {custom_form}")
    return built_ins[reference.lower()]


def is_file_reference(name: str) -> bool:
    """Return whether `name` has the form `file.py:object`."""
    return name.rpartition(":")[0].endswith(".py")


def has_loaded_user_code() -> bool:
    """Return whether `load_object` has executed a file in this process."""
    return any(name.startswith(USER_MODULE_PREFIX) for name in list(sys.modules))


def load_object(reference: str) -> Any:
    """Execute the current content of a Python file, with its directory on `sys.path`, and return one of its objects.

    Args:
        reference: `file.py:object`.

    Returns:
        The module attribute named `object`.

    Raises:
        InputError: If the file does not exist, raises an exception, or lacks the attribute.
    """
    path, _, object_name = reference.rpartition(":")
    file = Path(path)
    spec = importlib.util.spec_from_file_location(f"{USER_MODULE_PREFIX}{file.stem}", file.absolute())
    if not (file.is_file() and spec and spec.loader):
        raise InputError(f"{file}: no such file")
    _unload_user_modules(file.absolute())
    _set_search_path(file.absolute().parent)
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    try:
        spec.loader.exec_module(module)
        return getattr(module, object_name)
    except Exception as error:
        raise InputError(f"{file}: can't load {object_name}: {type(error).__name__}: {error}") from error


def has_sibling_imports() -> bool:
    """Return whether the file that was loaded last imports other files of its directory."""
    return len(_latest_sibling_files) > 1


def is_user_file(file: Path) -> bool:
    """Return whether `file` is Python source outside hopscope, the standard library and installed packages."""
    return file.suffix == ".py" and not any(map(file.is_relative_to, _LIBRARY_DIRECTORIES))


def get_module_file(module: Any) -> Path | None:
    """Return the file of an entry of `sys.modules`, without triggering a lazy module's `__getattr__`."""
    file = getattr(module, "__dict__", {}).get("__file__")
    return Path(file) if file else None


def find_imported_files(file: Path) -> set[Path]:
    """Find the user files that a file imports, transitively and including imports inside functions.

    Args:
        file: The absolute path of a Python file. It is parsed, not executed.

    Returns:
        `file` and the imported files.
    """
    search_paths = [Path(path).absolute() for path in sys.path if path not in _added_search_paths]

    @cache
    def find_roots(package_name: str) -> list[Path]:
        return [file.parent, *_find_package_roots(package_name, search_paths)]

    imported_files = {file}
    pending_files = [file]
    while pending_files:
        importing_file = pending_files.pop()
        for module_name, level in _iter_imports(importing_file):
            roots = importing_file.parents[level - 1 : level] if level else find_roots(module_name.partition(".")[0])
            module_files = {path for root in roots for path in _iter_module_files(root, module_name)}
            new_files = set(filter(is_user_file, module_files - imported_files))
            imported_files |= new_files
            pending_files.extend(new_files)
    return imported_files


def _iter_imports(file: Path) -> Iterator[tuple[str, int]]:
    """Yield the dotted name of everything that `file` imports, with the number of leading dots of a relative import."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # importing the file reports this error
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((f"{node.module or ''}.{alias.name}".strip("."), node.level) for alias in node.names)


def _find_package_roots(package_name: str, search_paths: list[Path]) -> list[Path]:
    """Find the search paths that provide a top-level package. As in Python, a regular one shadows all later ones."""
    roots = []
    for search_path in search_paths:
        if any(_iter_module_files(search_path, package_name)):
            return [search_path]
        if (search_path / package_name).is_dir():  # part of a namespace package
            roots.append(search_path)
    return roots


def _iter_module_files(root: Path, module_name: str) -> Iterator[Path]:
    """Yield the existing source files of a module and of its parent packages."""
    path = root
    for component in module_name.split("."):
        path /= component
        yield from filter(Path.is_file, [path.with_suffix(".py"), path / "__init__.py"])
        if not path.is_dir():
            return


def _unload_user_modules(file: Path) -> None:
    """Remove earlier user modules from `sys.modules`, and delete the bytecode of the files that `file` imports.

    Python would reuse a module of the same name, and accepts bytecode whose source changed within the same second.
    """
    sibling_files = {imported for imported in find_imported_files(file) if imported.is_relative_to(file.parent)}
    _loaded_files.update(sibling_files)
    _latest_sibling_files.clear()
    _latest_sibling_files.update(sibling_files)
    for name, module in list(sys.modules.items()):
        if name != "__main__" and not name.startswith(USER_MODULE_PREFIX) and get_module_file(module) in _loaded_files:
            del sys.modules[name]
    for sibling_file in sibling_files:
        with suppress(OSError):
            Path(importlib.util.cache_from_source(str(sibling_file))).unlink()


def _set_search_path(directory: Path) -> None:
    """Replace the previous user file's directory on `sys.path` with `directory`."""
    sys.path[:] = [path for path in sys.path if path not in _added_search_paths]
    _added_search_paths.clear()
    if str(directory) not in sys.path:
        _added_search_paths.add(str(directory))
        sys.path.append(str(directory))
    importlib.invalidate_caches()
