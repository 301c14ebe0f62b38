"""Build gold reasoning paths from GQA's `semantic` programs: one triplet for each step that follows a relation."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from hopscope.core.chains import Chain, Link
from hopscope.core.paths import Triplet
from hopscope.data.files import InputRecord

_UNKNOWN_OBJECT = "something"
_RELATION_OPERATIONS = ("relate", "verify rel", "choose rel")
_OTHER_OPERATIONS = re.compile(r"exist|query|and|or|common|(filter|verify|choose|same|different)( (?!rel)[a-zA-Z ]+)?")
_UNCOUNTED_STEPS = ("exist", "query: name", "choose name")
_OBJECT_IDS = r"(?:\s*\((?P<ids>-|[\d,]*)\))?"
_SELECT_ARGUMENT = re.compile(rf"(?P<name>[^()]*[^()\s]){_OBJECT_IDS}")
_RELATION_ARGUMENT = re.compile(rf"(?P<name>[^,]+),(?P<relation>[^,]+),(?P<role>[so_]){_OBJECT_IDS}")


class GqaOperation(InputRecord):
    """One step of a program. `dependencies` holds the indexes of the steps whose results it uses."""

    operation: str
    argument: str
    dependencies: list[int]


class ObjectReference(NamedTuple):
    """The object that a `select` step names, or that a relation step leads to.

    Attributes:
        noun: The program's noun for it, or None for `_`.
        ids: Its ids in the scene graph. There are several for a group.
        is_present: False if the image has no such object.
        relation: The predicate of a relation step.
        is_subject: Whether the object is the subject of `relation`.
    """

    noun: str | None
    ids: tuple[str, ...]
    is_present: bool
    relation: str
    is_subject: bool


class InvalidProgramError(ValueError):
    """A program has a step that is malformed or unknown."""


def build_gold_path(program: Sequence[GqaOperation], answer: str | None) -> tuple[Triplet, ...]:
    """Build the reasoning path of a program.

    Args:
        program: The question's `semantic` steps.
        answer: The gold answer, which names the object that the question asks for.

    Returns:
        The triplets in program order.

    Raises:
        InvalidProgramError: If the program is empty or has an invalid step.
    """
    if not program:
        raise InvalidProgramError("the program is empty")
    answer_index = find_answer_step(program) if answer else None
    object_names: list[str] = []  # The name of the object that each step returns.
    path = []
    for index, step in enumerate(program):
        argument = step.argument.strip()
        if not all(0 <= dependency < index for dependency in step.dependencies):
            raise _build_step_error(index, step, "depends on a step that is not before it")
        input_name = object_names[step.dependencies[0]] if step.dependencies else None
        if step.operation == "select":
            selection = _SELECT_ARGUMENT.fullmatch(argument)
            if selection is None:
                raise _build_step_error(index, step, "names no object")
            object_names.append(selection["name"])
        elif step.operation in _RELATION_OPERATIONS:
            parts = _RELATION_ARGUMENT.fullmatch(argument)
            if parts is None or input_name is None:
                raise _build_step_error(index, step, "should read name,relation,s|o and depend on a step")
            name = _UNKNOWN_OBJECT if parts["name"] == "_" else parts["name"].strip()
            if answer and index == answer_index:
                name = answer
            relation = _select_relation(parts["relation"].strip(), answer)
            is_object = parts["role"] == "o"
            path.append(Triplet(input_name, relation, name) if is_object else Triplet(name, relation, input_name))
            object_names.append(name if step.operation == "relate" else input_name)
        elif _OTHER_OPERATIONS.fullmatch(step.operation) and not _RELATION_ARGUMENT.fullmatch(argument):
            object_names.append(input_name or _UNKNOWN_OBJECT)
        else:
            raise _build_step_error(index, step, "is an unknown operation")
    return tuple(path)


def build_gold_chain(program: Sequence[GqaOperation], path: Sequence[Triplet]) -> Chain | None:
    """Convert a program's path to a chain.

    Args:
        program: The question's `semantic` steps.
        path: The result of `build_gold_path`.

    Returns:
        The chain whose head is the object asked about, or None unless the program is one sequence of `relate` steps.
    """
    relation_steps = [step for step in program if step.operation in _RELATION_OPERATIONS]
    if not relation_steps or sum(step.operation == "select" for step in program) > 1:
        return None
    if any(step.operation != "relate" for step in relation_steps):
        return None
    links = []
    for step, (subject, relation, object_name) in zip(relation_steps, path, strict=True):
        is_outward = step.argument.split(",")[2][0] != "o"
        head = subject if is_outward else object_name
        links.append(Link(relation, object_name if is_outward else subject, is_outward))
    return Chain(head, tuple(reversed(links)))


def count_official_steps(program: Sequence[GqaOperation]) -> int:
    """Return the length of `program` as GQA's official scorer counts it."""
    step_texts = (f"{step.operation}: {step.argument}" for step in program)
    return sum(not any(uncounted in text for uncounted in _UNCOUNTED_STEPS) for text in step_texts)


def parse_reference(step: GqaOperation) -> ObjectReference | None:
    """Parse the argument of a `select` or relation step. Return None for any other step."""
    is_relation = step.operation in _RELATION_OPERATIONS
    match = (_RELATION_ARGUMENT if is_relation else _SELECT_ARGUMENT).fullmatch(step.argument.strip())
    if match is None or not (is_relation or step.operation == "select"):
        return None
    parts = match.groupdict("")
    return ObjectReference(
        noun=parts["name"].strip(" _") or None,
        ids=tuple(re.findall(r"\d+", parts["ids"])),
        is_present=parts["ids"] != "-",
        relation=parts.get("relation", "").strip(),
        is_subject=parts.get("role") != "o",
    )


def serialize_program(image_id: str, program: Sequence[GqaOperation]) -> str:
    """Write a program and its image's id as one string, which takes far less memory than its records."""
    return json.dumps([image_id, *((step.operation, step.argument, step.dependencies) for step in program)])


def deserialize_program(text: str) -> tuple[str, list[GqaOperation]]:
    """Parse the result of `serialize_program` into the image's id and the program."""
    image_id, *steps = json.loads(text)
    return image_id, [GqaOperation(operation=step[0], argument=step[1], dependencies=step[2]) for step in steps]


def _build_step_error(index: int, step: GqaOperation, problem: str) -> InvalidProgramError:
    return InvalidProgramError(f"step {index} ({step.operation}: {step.argument}) {problem}")


def find_answer_step(program: Sequence[GqaOperation]) -> int | None:
    """Return the index of the step that finds the object whose name is the answer."""
    last_step = program[-1]
    is_name_query = last_step.operation == "query" and last_step.argument.strip() == "name"
    if not is_name_query and last_step.operation != "choose name":
        return None
    index = len(program) - 1
    while program[index].dependencies and 0 <= program[index].dependencies[0] < index:
        index = program[index].dependencies[0]
        if not program[index].operation.startswith("filter"):
            return index
    return None


def _select_relation(relation: str, answer: str | None) -> str:
    """Resolve the alternatives of `choose rel`: the answer "left" selects from `to the left of|to the right of`."""
    return next((option for option in relation.split("|") if f" {answer} " in f" {option} "), relation)
