"""`generate`: MultiStepGen's pipeline, which plans, words and validates multi-hop questions from scene graphs."""

import random
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import dspy

from hopscope.backends.checkpoint import Checkpoint
from hopscope.backends.disk_cache import compute_fingerprint
from hopscope.backends.response_scope import use_response_scope
from hopscope.config import Config, ModelSettings
from hopscope.core.chains import MAX_HOPS, NAME, NAME_WITHOUT_CATEGORY
from hopscope.core.sample import Sample
from hopscope.data.scene_graphs import DANGLING_RELATION_MESSAGE
from hopscope.errors import InputError
from hopscope.generation.checker_queries import find_unchecked_reason, get_fluency_checker, load_checker
from hopscope.generation.planning import QuestionPlanner
from hopscope.generation.question_generator import QuestionGenerator, is_limited_to_names, load_generator
from hopscope.generation.question_sets import (
    build_failed_row,
    count_by_frequency,
    resolve_run_directory,
    summarize_rows,
    write_question_set,
)
from hopscope.generation.question_spec import QuestionSpec
from hopscope.generation.scene_sources import SceneSource, amend_scene_source, load_scene_source
from hopscope.generation.summaries import GenerationSummary
from hopscope.runtime.backend_checks import describe_backends
from hopscope.runtime.program_identity import describe_program
from hopscope.runtime.program_io import Program
from hopscope.runtime.progress import track_progress
from hopscope.runtime.run_directory import ResultRow, open_run
from hopscope.runtime.run_manifest import describe_environment
from hopscope.runtime.runner import run_samples
from hopscope.runtime.session import get_current_config
from hopscope.runtime.trained_models import attach_trained_models
from hopscope.runtime.workers import ThreadWorkers, open_workers

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass
class _GenerationPlan:
    """The planned questions, and the graphs that gave none."""

    source_sha256: str
    graph_origin: str
    image_directory: Path | None
    samples: list[Sample] = field(default_factory=list)
    specs: dict[str, QuestionSpec] = field(default_factory=dict)  # by sample id
    skipped: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # details by reason


@use_response_scope(resolve_run_directory)
def generate(
    scene_graphs: str | Path,
    *,
    hops: int | Sequence[int],
    out: str | Path,
    images: str | Path | None = None,
    config: Config | None = None,
    program: Program | None = None,
    per_image: int = 2,
    limit: int | None = None,
    shortcut_free: bool = False,
    checker: Program = "checker",
    answer: str | None = None,
    embedder: str = DEFAULT_EMBEDDER,
    seed: int = 0,
) -> GenerationSummary:
    """Generate open questions with a given number of hops, each with its steps.

    Args:
        scene_graphs: A file of scene graphs from GQA, Visual Genome, CLEVR or `render_scenes`. For an image or a
            directory of images, the models propose the graphs.
        hops: The number of links in each question, from 1 to 6, or several such numbers to use equally often.
        out: The question file to write. An interrupted call resumes from the run directory beside it.
        images: The directory of the graphs' images. The checker needs them.
        config: The models. Defaults to the current configuration.
        program: The program that puts a chain into words. Defaults to "multistepgen", and for a complete graph to
            templates, which need no model.
        per_image: The maximum number of chains from one graph.
        limit: The maximum number of chains to try.
        shortcut_free: Whether to use only chains whose answer would be ambiguous without their last hop. If False,
            such chains are preferred. On a complete graph, only they are ever used.
        checker: The program that amends incomplete graphs, and judges their questions.
        answer: If given, ask in each graph for the object whose name is most similar to this.
        embedder: The sentence embedding model that measures that similarity.
        seed: The seed for selecting chains and for sampling retries.

    Returns:
        The summary, which is also written to the run directory.

    Raises:
        InputError: If an argument is invalid, or no graph contains a usable chain.
    """
    hop_counts = [hops] if isinstance(hops, int) else sorted(set(hops))
    if not hop_counts or not all(1 <= hop_count <= MAX_HOPS for hop_count in hop_counts):
        raise InputError(f"hops must be from 1 to {MAX_HOPS}, got {_format_hop_counts(hop_counts) or 'an empty range'}")
    if per_image < 1:
        raise InputError(f"per_image must be at least 1, got {per_image}")
    if limit is not None and limit < 1:
        raise InputError(f"limit must be at least 1, got {limit}")
    config = config or get_current_config()
    generator_module = load_generator(program or "multistepgen")
    run_directory = resolve_run_directory(out)
    generator_module = attach_trained_models(generator_module, config)
    checker_module = load_checker(checker)

    image_directory = Path(images) if images else None
    source = load_scene_source(Path(scene_graphs), image_directory, config, checker_module, run_directory, limit)
    image_names = random.Random(seed).sample(sorted(source.image_names), len(source.image_names))
    source = _amend_graphs(source, image_names[:limit], checker_module, config, run_directory)
    planner = QuestionPlanner(
        hop_counts=hop_counts,
        per_image=per_image,
        shortcut_free=shortcut_free,
        seed=seed,
        names_only=is_limited_to_names(generator_module),
        similarity_by_name=_compute_similarities(answer, source.object_names, embedder, config) if answer else None,
    )
    plan = _plan_questions(source, image_names, planner, limit)
    del source  # free the text of a large scene graph file before the model loads
    if not plan.specs:
        raise InputError(f"{scene_graphs}: gives no chain: {_describe_skipped_graphs(plan, shortcut_free)}")

    is_exact = all(spec.is_exact for spec in plan.specs.values())
    unchecked = None if is_exact else find_unchecked_reason(checker_module, config, plan.image_directory is not None)
    generator = QuestionGenerator(
        program=generator_module,
        uses_templates=program is None,
        checker=None if is_exact or unchecked else checker_module,
        fluency_checker=get_fluency_checker(checker_module),
        specs=plan.specs,
        seed=seed,
        shortcut_free=shortcut_free,
        graph_origin=plan.graph_origin,
    )
    chains_fingerprint = compute_fingerprint([str(spec) for spec in plan.specs.values()])
    identity: dict[str, Any] = {
        "command": "generate",
        "data": {"sha256": plan.source_sha256},
        "plan": {"seed": seed, "shortcut_free": shortcut_free, "chains": chains_fingerprint},
    }
    uses_models = not (is_exact and generator.uses_templates)
    with open_workers(config) if uses_models else nullcontext(ThreadWorkers()) as workers:
        if uses_models:
            identity |= {
                "program": describe_program(generator_module),
                "checker": describe_program(checker_module),
                "checked": generator.checker is not None,
                **workers.broadcast(partial(describe_backends, generator_module, checker_module)),
            }
        with open_run(run_directory, identity, describe_environment(config, plan.image_directory)) as run:
            row_images = plan.image_directory if uses_models else None
            run_samples(run, plan.samples, row_images, generator.generate_row, build_failed_row, workers)
            rows = [run.rows[sample.id] for sample in plan.samples]
            summary = _build_summary(rows, plan, hop_counts, unchecked, out, run.directory)
            write_question_set(rows, summary)
            return summary


def _format_hop_counts(hop_counts: Sequence[int]) -> str:
    return " or ".join(map(str, hop_counts))


def _amend_graphs(
    source: SceneSource, image_names: list[str], checker: dspy.Module, config: Config, run_directory: Path
) -> SceneSource:
    """Have a capable checker amend the incomplete given graphs of `image_names`."""
    if source.origin != "given" or source.image_directory is None:
        return source
    amendable_names = []
    for image_name in image_names:
        with suppress(InputError):  # planning reports an invalid graph
            if (source.image_directory / image_name).is_file() and not source.get_graph(image_name).complete:
                amendable_names.append(image_name)
    if not amendable_names or find_unchecked_reason(checker, config, has_images=True):
        return source
    return amend_scene_source(source, amendable_names, checker, config, run_directory)


def _compute_similarities(answer: str, names: Collection[str], embedder: str, config: Config) -> dict[str, float]:
    from hopscope.backends.engine.embeddings import compute_similarities  # imports torch

    checkpoint = Checkpoint.resolve(ModelSettings(model=embedder, dtype="float32", device=config.vlm.device))
    return compute_similarities(checkpoint, answer, sorted(names))


def _plan_questions(
    source: SceneSource, image_names: list[str], planner: QuestionPlanner, limit: int | None
) -> _GenerationPlan:
    """Plan the questions of each graph, in the order of `image_names`, until there are `limit` of them."""
    plan = _GenerationPlan(source.sha256, source.origin, source.image_directory)
    chain_type = "shortcut-free chain" if planner.shortcut_free else "chain"
    no_chain_reason = f"no {chain_type} of {_format_hop_counts(planner.hop_counts)} with one answer was found"
    for image_name in track_progress(image_names, "Graphs", len(image_names), transient=limit is not None):
        if len(plan.samples) == limit:
            break
        try:
            graph = source.get_graph(image_name)
        except InputError as error:
            is_dangling = DANGLING_RELATION_MESSAGE in str(error)
            plan.skipped["an object id is dangling" if is_dangling else "the graph can't be read"].append(str(error))
            continue
        if not graph.objects:
            plan.skipped["the graph is empty"].append(image_name)
            continue
        if source.image_directory and not (source.image_directory / image_name).is_file():
            plan.skipped["its image is missing"].append(image_name)
            continue
        specs = planner.plan_questions(image_name, graph)
        if not specs:
            plan.skipped[no_chain_reason].append(image_name)
        if limit is not None:
            specs = specs[: limit - len(plan.samples)]
        for number, spec in enumerate(specs, start=1):
            sample_id = f"{image_name.removesuffix('.jpg')}-{len(spec.chain.links)}-{number}"
            plan.samples.append(Sample(id=sample_id, image=image_name, question=""))
            plan.specs[sample_id] = spec
    return plan


def _describe_skipped_graphs(plan: _GenerationPlan, shortcut_free: bool) -> str:
    if not plan.skipped:
        return "it has no graphs"
    parts = [f"{reason} ({len(details)}, such as {details[0]})" for reason, details in plan.skipped.items()]
    if shortcut_free:
        parts.append("--loose allows redundant hops")
    return "; ".join(parts)


def _build_summary(
    rows: list[ResultRow],
    plan: _GenerationPlan,
    hop_counts: list[int],
    unchecked: str | None,
    out: str | Path,
    run_directory: Path,
) -> GenerationSummary:
    specs = [plan.specs[row["id"]] for row in rows if row.get("record")]
    return {
        **summarize_rows(rows, out, run_directory),
        "hops": hop_counts if len(hop_counts) > 1 else hop_counts[0],
        "shortcut_free": sum(spec.record_fields["shortcutFree"] for spec in specs),
        "answers": len({spec.answer for spec in specs}),
        "endings": count_by_frequency(NAME if spec.query == NAME_WITHOUT_CATEGORY else spec.query for spec in specs),
        "sideways_links": sum(spec.horizontal_link_count for spec in specs),
        "scene_graphs": plan.graph_origin,
        "exact": sum(spec.is_exact for spec in specs),
        "checked_against_pictures": unchecked is None and not all(spec.is_exact for spec in plan.specs.values()),
        "unchecked": unchecked,
        "skipped": {reason: len(details) for reason, details in plan.skipped.items()},
        "skipped_details": dict(plan.skipped),
    }
