"""Expose a grounder as a tool for `dspy.ReAct` agents."""

import dspy

from hopscope.grounding.protocol import Grounder, get_current_grounder


def grounding_tool(image: dspy.Image, grounder: Grounder | None = None) -> dspy.Tool:
    """Create a tool named `find` that looks for a phrase in one image.

    Args:
        image: The image to search. It is bound here because a model cannot pass an image as a tool argument.
        grounder: Defaults to the configured grounder at the time of each call.

    Returns:
        A tool that reports in one sentence whether the phrase is present, with its boxes.
    """

    # This function's name and docstring are part of the agent's prompt.
    def find(phrase: str) -> str:
        """Check whether a thing is in the image, and where."""
        (result,) = (grounder or get_current_grounder()).ground(image, [phrase])
        if not result.found:
            return f"{phrase} is not in the image."
        if not result.boxes:
            return f"{phrase} is in the image."
        rounded_boxes = [[round(coordinate, 2) for coordinate in box] for box in result.boxes]
        return f"{phrase} is in the image at [left, top, right, bottom] {' '.join(map(str, rounded_boxes))}."

    return dspy.Tool(find)
