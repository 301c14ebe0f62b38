"""Describe the failing step of training questions as text, for an optimizer's reflection model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import dspy

from hopscope.core.sample import Sample
from hopscope.eval.diagnosis.answer_review import AnswerReviewer
from hopscope.eval.diagnosis.causes import explain_wrong_answer
from hopscope.eval.diagnosis.probes import Evidence, Prober, find_failed_step
from hopscope.eval.diagnosis.step_sources import StepFinder
from hopscope.eval.program_inputs import InputColumns
from hopscope.runtime.execution import run_examples
from hopscope.runtime.runner import get_sample_images, sort_by_image
from hopscope.runtime.session import get_current_config
from hopscope.tasks.dataset import Dataset


def describe_failures(
    module: dspy.Module,
    dataset: Dataset,
    samples: Sequence[Sample],
    answers: Mapping[str, str],
    image_directory: Path,
    input_columns: InputColumns | None = None,
) -> dict[str, str]:
    """Ask the steps of wrongly answered questions under the active config, and say where each goes wrong.

    Only steps that need no model are used, and each costs one run of `module`. The texts contain gold answers, so they
    are for a reflection model, and never for a scored program.

    Args:
        module: The program that gave the answers.
        dataset: The data set of `samples`.
        samples: The questions that it answered wrongly.
        answers: Its answers, by sample id.
        image_directory: The directory of the images.
        input_columns: The further columns that the program receives.

    Returns:
        A text for each sample whose cause is known, by id.
    """
    step_finder = StepFinder(dataset, get_current_config(), use_model=False)
    prober = Prober(module, dataset.task, input_columns or {}, AnswerReviewer(uses_judge=False))

    def probe_sample(sample: Sample) -> Evidence:
        image = get_sample_images(sample, image_directory)
        decomposition = step_finder.find_steps(sample, image)
        return prober.probe_steps(sample, image, decomposition, answers[sample.id], is_correct=False)

    all_evidence = [outcome.result for outcome in run_examples(probe_sample, sort_by_image(samples))]
    texts = {evidence["id"]: _format_failure(evidence) for evidence in all_evidence if evidence}
    return {sample_id: text for sample_id, text in texts.items() if text}


def _format_failure(evidence: Evidence) -> str | None:
    finding = explain_wrong_answer(evidence)
    failed_step = find_failed_step(evidence)
    if finding.failed_hop and failed_step:
        return (
            f"Step {finding.failed_hop} of {evidence['step_count']} fails ({finding.cause}): asked alone, "
            f'"{failed_step["question"]}" got "{failed_step["answer"]}", expected "{failed_step["gold"]}".'
        )
    return None if finding.cause == "unknown" else f"The cause is {finding.cause}: {finding.reason}."
