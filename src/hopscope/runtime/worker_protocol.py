"""The interface through which the runner executes samples, on threads or on Ray."""

from collections.abc import Callable, Generator, Sequence
from typing import Protocol, TypeVar

from hopscope.core.sample import Sample
from hopscope.data.image_file import ImageFile

Result = TypeVar("Result")
WorkItem = tuple[Sample, ImageFile | list[ImageFile] | None]  # a sample and its images


class Workers(Protocol):
    """Executes functions with a config active."""

    def broadcast(self, function: Callable[[], Result]) -> Result:
        """Return the result of a function that must be equal on every worker, such as the model's revision."""

    def map(self, function: Callable[[WorkItem], Result], items: Sequence[WorkItem]) -> Generator[Result]:
        """Yield the function's results in order of completion. `items` must be sorted by image."""
