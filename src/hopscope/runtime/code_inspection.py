"""Read from a function's bytecode which names it uses and modifies, and whether it reads external data."""

import dis
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

_MUTATING_METHODS = frozenset({"add", "append", "appendleft", "extend", "put", "setdefault", "update"})
_NAME_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR")
_READER_NAMES = frozenset(
    [
        "read",
        "readline",
        "readlines",
        "read_text",
        "read_bytes",
        "read_csv",
        "read_excel",
        "read_json",
        "read_parquet",
        "load",
        "safe_load",
        "loadtxt",
        "urlopen",
        "requests",
        "httpx",
        "sqlite3",
        "subprocess",
    ]
)


class CodeUsage(NamedTuple):
    """What a function and the functions nested in it use.

    Attributes:
        names: The global and attribute names.
        global_names: Those that are loaded as globals.
        strings: The string constants.
        modified_names: The names of counters, logs and caches: values that the code itself changes.
        reader_name: A name through which it reads a file, a database or the network, if it has one.
    """

    names: set[str]
    global_names: set[str]
    strings: set[str]
    modified_names: set[str]
    reader_name: str | None


def inspect_code(code: CodeType) -> CodeUsage:
    """Return the `CodeUsage` of a function's code object."""
    codes = list(_iter_nested_code(code))
    names = {name for nested in codes for name in nested.co_names}
    instructions = [instruction for nested in codes for instruction in dis.get_instructions(nested)]
    global_names = {instruction.argval for instruction in instructions if instruction.opname == "LOAD_GLOBAL"}
    reader_names = set(names & _READER_NAMES)
    if "open" in global_names and "write" not in names:
        reader_names.add("open")
    return CodeUsage(
        names=names,
        global_names=global_names,
        strings={constant for nested in codes for constant in nested.co_consts if isinstance(constant, str)},
        modified_names=_find_modified_names(instructions),
        reader_name=min(reader_names, default=None),
    )


def _iter_nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_nested_code(constant)


def _find_modified_names(instructions: list[dis.Instruction]) -> set[str]:
    """Find the name `x` in `x.append(...)`, `x[key] = ...`, `x[key] += ...` and `x += ...`."""
    names = set()
    for index, (instruction, following) in enumerate(pairwise(instructions)):
        later_operations = [later.opname for later in instructions[index + 2 : index + 4]]
        calls_mutator = following.opname in ("LOAD_METHOD", "LOAD_ATTR") and following.argval in _MUTATING_METHODS
        stores_item = later_operations[:1] == ["STORE_SUBSCR"] or later_operations == ["COPY", "COPY"]
        if instruction.opname in _NAME_LOADS and (calls_mutator or stores_item):
            names.add(instruction.argval)
        if instruction.argrepr == "+=":
            store = next(later for later in instructions[index:] if later.opname.startswith("STORE_"))
            if store.opname in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"):
                names.add(store.argval)
    return names
