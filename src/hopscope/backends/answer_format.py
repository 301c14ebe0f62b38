"""Choose the instruction and format of a short answer from the call's choices and the benchmark's prompt."""

from dataclasses import replace
from typing import NamedTuple

from hopscope.core.prompt import LETTER_INSTRUCTION, SHORT_ANSWER_INSTRUCTION, TaskPrompt, TaskQuestion
from hopscope.signatures.choices import MultipleChoiceForm, find_option_label, get_choices, has_label_conflict
from hopscope.signatures.forms import FieldValues, Form, ShortAnswerForm, UnconstrainedForm


class TurnFormat(NamedTuple):
    """How one chat turn asks for a `ShortAnswer`.

    Attributes:
        instruction: The instruction that follows the question.
        form: The form that constrains and parses the answer.
        uses_letters: Whether a demo's answer is written as its option letter.
        task_prompt: The benchmark's prompt, whose text replaces the formatted question and choices.
        separator: The text between the question and the instruction.
    """

    instruction: str
    form: Form
    uses_letters: bool = False
    task_prompt: TaskPrompt | None = None
    separator: str = "\n"

    def format_answer(self, demo: FieldValues, answer: object) -> str:
        """Write a demo's answer in the way that this turn asks for it."""
        label = find_option_label(str(answer), get_choices(demo)) if self.uses_letters else None
        return label or self.form.write(answer)


def select_answer_format(instruction: str, form: ShortAnswerForm, inputs: FieldValues) -> TurnFormat:
    """Choose the answer format of the current turn.

    Args:
        instruction: The signature's instruction. Any but `SHORT_ANSWER_INSTRUCTION` is the user's, and is kept.
        form: The output field's declared form.
        inputs: The call's inputs.

    Returns:
        The task's format if the form follows task prompts and the question carries one. Otherwise the default.
    """
    choices = get_choices(inputs)
    default = _select_default_format(instruction, form, choices)
    prompt = _get_task_prompt(inputs, choices) if form.follows_task_prompt else None
    if prompt is None:
        return default

    is_edited = instruction != SHORT_ANSWER_INSTRUCTION
    task_form: Form = replace(form, keeps_final_period=True)  # the task's extractor decides whether a period counts
    if prompt.answer_format == "free":
        task_form = UnconstrainedForm()
    elif choices and prompt.answer_format == "letter":
        task_form = default.form
        instruction = default.instruction
    elif choices:
        task_form = MultipleChoiceForm(spelling="text")
    if prompt.max_tokens:
        task_form = replace(task_form, max_tokens=prompt.max_tokens, may_be_cut=True)
    return TurnFormat(
        instruction=instruction if is_edited else prompt.instruction or "",
        form=task_form,
        uses_letters=prompt.answer_format != "short",
        task_prompt=prompt,
        separator=prompt.separator,
    )


def select_demo_format(instruction: str, form: ShortAnswerForm, demo: FieldValues, inputs: FieldValues) -> TurnFormat:
    """Choose the answer format of a demo, so that it demonstrates what the current turn asks for.

    A demo's own task prompt is ignored. Saving a program drops it, and a loaded program must send the same prompt.

    Args:
        instruction: The signature's instruction.
        form: The output field's declared form.
        demo: The demo's field values.
        inputs: The inputs of the current turn.

    Returns:
        The current task's instruction and format, if the demo is the same kind of question. Otherwise the default.
    """
    current = select_answer_format(instruction, form, inputs)
    default = _select_default_format(instruction, form, get_choices(demo))
    if current.task_prompt is None:
        return default
    is_same_kind = bool(get_choices(demo)) == bool(get_choices(inputs))
    if is_same_kind and current.instruction:
        return current._replace(task_prompt=None)
    return default._replace(separator=current.separator)


def _select_default_format(instruction: str, form: ShortAnswerForm, choices: list[str]) -> TurnFormat:
    if not choices:
        return TurnFormat(instruction, form)
    letter_form = MultipleChoiceForm(spelling="letter")
    if instruction == SHORT_ANSWER_INSTRUCTION:
        return TurnFormat(LETTER_INSTRUCTION, letter_form, uses_letters=True)
    # The user's instruction may ask for the letter or for the text, so both are allowed unless they are ambiguous.
    if has_label_conflict(choices):
        return TurnFormat(f"{instruction}\n{LETTER_INSTRUCTION}".lstrip(), letter_form, uses_letters=True)
    return TurnFormat(instruction, MultipleChoiceForm(spelling="either"))


def _get_task_prompt(inputs: FieldValues, choices: list[str]) -> TaskPrompt | None:
    """Return the question's prompt, unless the caller passed other choices than those that the prompt lists."""
    question = inputs.get("question")
    if isinstance(question, TaskQuestion) and list(question.choices or ()) == choices:
        return question.prompt
    return None
