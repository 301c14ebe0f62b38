"""A benchmark's exact prompt, and the question string that carries it to a program."""

from dataclasses import dataclass, replace
from typing import Literal, Self

# The wording of both instructions is LLaVA's and lmms-eval's, so that scores compare with published ones.
SHORT_ANSWER_INSTRUCTION = "Answer the question using a single word or phrase."
LETTER_INSTRUCTION = "Answer with the option's letter from the given choices directly."

AnswerFormat = Literal["short", "letter", "free"]


@dataclass(frozen=True, slots=True)
class TaskPrompt:
    """The prompt that a benchmark's protocol prescribes for one sample.

    Attributes:
        text: The part that depends on the sample: hint, question and lettered choices.
        instruction: The benchmark's answer instruction, or None if `text` is the whole prompt.
        separator: The string between `text` and `instruction`.
        max_tokens: The benchmark's token budget for the response, or None if it sets none.
        answer_format: `short` for one line, `letter` for a choice's letter, and `free` for unconstrained text.
    """

    text: str
    instruction: str | None
    separator: str = "\n"
    max_tokens: int | None = None
    answer_format: AnswerFormat = "short"

    def render(self, instruction: str | None = None) -> str:
        """Build the full prompt.

        Args:
            instruction: A replacement for the benchmark's instruction.

        Returns:
            `text` and the instruction, joined by `separator` if neither is empty.
        """
        parts = (self.text, instruction or self.instruction)
        return self.separator.join(part for part in parts if part)


class TaskQuestion(str):
    """The `question` input of a program: a string with the hint and the question, plus the benchmark's prompt.

    Attributes:
        prompt: The benchmark's prompt, or None if the task prescribes none.
        choices: The choices that `prompt.text` lists, or None if the sample has none.
    """

    prompt: TaskPrompt | None
    choices: tuple[str, ...] | None

    def __new__(cls, text: str, prompt: TaskPrompt | None = None, choices: tuple[str, ...] | None = None) -> Self:
        question = super().__new__(cls, text)
        question.prompt = prompt
        question.choices = choices
        return question

    def prepend(self, lines: str) -> "TaskQuestion":
        """Insert lines before both the question and the prompt's text.

        Args:
            lines: The text to insert, without a final line break. It may be empty.

        Returns:
            A question that still carries the prompt.
        """
        if not lines:
            return self
        prompt = self.prompt and replace(self.prompt, text=f"{lines}\n{self.prompt.text}")
        return TaskQuestion(f"{lines}\n{self}", prompt, self.choices)
