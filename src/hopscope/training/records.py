"""Define the typed records of training: one example, and the contents of `training.json`."""

from typing import Any, NamedTuple, NotRequired, TypedDict

from hopscope.backends.generation import GenerationRequest


class TrainingExample(NamedTuple):
    """A prompt, and the completion that the model is trained to generate for it."""

    request: GenerationRequest
    completion: str


class TrainerMetrics(NamedTuple):
    """The number of optimizer steps, and the mean loss over each tenth of them."""

    steps: int
    losses: list[float]


class TrainingStatistics(TypedDict):
    """What a finished training run adds to its manifest.

    Attributes:
        steps: The number of optimizer steps.
        losses: The mean loss over each tenth of the steps.
        n: The number of questions that the model was trained on.
        errors: The number of questions that were skipped because of an error.
        seen: For the answerer, the space-separated hashes of the training samples.
        model_written_partners: For the generator, the number of single-hop questions that a model generated.
        images: For the generator, the names of the training images.
    """

    steps: int
    losses: list[float]
    n: int
    errors: int
    seen: NotRequired[str]
    model_written_partners: NotRequired[int]
    images: NotRequired[list[str]]


class TrainingIdentity(TypedDict):
    """Everything that determines the trained weights. A run resumes only if its identity is unchanged.

    Attributes:
        role: `answerer`, `triplets` or `generator`.
        data: The description of the training file.
        models: The description of each model that is trained, or that generates training data.
        recipe: The hyperparameters.
        program_name: For the answerer, the program whose last call it learns.
        program: For the answerer, the description of that program.
        paths: For the triplets model, the source of the target paths.
        without: For the generator, the ablation.
    """

    role: str
    data: Any
    models: Any
    recipe: dict[str, Any]
    program_name: NotRequired[str]
    program: NotRequired[Any]
    paths: NotRequired[str]
    without: NotRequired[str | None]


class TrainingResult(TrainingIdentity, TrainingStatistics):
    """The manifest of a finished training run, and its output directory `out`."""

    format_version: int
    versions: dict[str, str]
    finished: bool
    out: str
