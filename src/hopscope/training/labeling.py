"""Run a model over samples to produce training data, and release the model before training starts."""

import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

from hopscope.backends.models import unload_models
from hopscope.config import Config
from hopscope.core.sample import Sample
from hopscope.runtime.execution import run_examples
from hopscope.runtime.session import using

logger = logging.getLogger(__name__)
Label = TypeVar("Label")


def label_samples(
    label_sample: Callable[[Sample], Label], samples: Sequence[Sample], config: Config, progress_label: str
) -> list[Label]:
    """Apply a function that calls a model to each sample, concurrently.

    Args:
        label_sample: Produces the training data of one sample.
        samples: The samples, grouped by image if they have images.
        config: The config that is in effect during the calls.
        progress_label: The label of the progress bar.

    Returns:
        The results, in order. A sample for which `label_sample` raised is logged and omitted.

    Raises:
        ModelError: A model is unavailable.
    """
    with using(config):
        # Only results and errors are kept. A call log refers to its engine, and would keep the model in memory.
        results = [(run.result, run.error) for run in run_examples(label_sample, samples, progress_label)]
    unload_models()
    labels = []
    for sample, (label, error) in zip(samples, results, strict=True):
        if label is None:
            logger.warning("skipped question %s: %s", sample.id, error)
        else:
            labels.append(label)
    return labels
