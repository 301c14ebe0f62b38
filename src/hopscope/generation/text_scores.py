"""`score_generator`: compare generated questions with real GQA questions, as in Table 1 of MultiStepGen."""

import io
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path

from hopscope.backends.response_scope import use_response_scope
from hopscope.config import Config
from hopscope.data.image_file import ImageFile
from hopscope.errors import InputError, require_extra
from hopscope.generation.question_generator import load_generator
from hopscope.generation.summaries import GeneratorScores, QuestionPair, TextScores
from hopscope.runtime.execution import run_examples
from hopscope.runtime.program_io import Program
from hopscope.runtime.session import get_current_config, using
from hopscope.runtime.trained_models import attach_trained_models, read_training_manifest
from hopscope.tasks.dvqa import DvqaExample, read_dvqa


@use_response_scope()
def score_generator(
    data: str | Path,
    *,
    images: str | Path | None = None,
    program: Program = "multistepgen",
    config: Config | None = None,
    limit: int | None = None,
) -> GeneratorScores:
    """Generate a question for each DVQA chain of a GQA file, and score it against the real question.

    A 2-hop question is rewritten from the generator's own 1-hop question. Nothing is validated or retried.

    Args:
        data: A file of GQA questions.
        images: The image directory, for a generator that uses the image.
        program: The generator.
        config: The models. Defaults to the current configuration.
        limit: The maximum number of questions to read from `data`.

    Returns:
        The scores by hop count, and each pair of questions.

    Raises:
        InputError: If Java or the `metrics` extra is missing, or the generator fails on every question.
    """
    require_extra("metrics", "scoring a generator", "pycocoevalcap")
    if not shutil.which("java"):
        raise InputError("scoring a generator requires the java executable on PATH")
    config = config or get_current_config()
    generator = load_generator(program)
    _, examples = read_dvqa(data, limit)
    generator = attach_trained_models(generator, config)
    training_images = set(read_training_manifest(config.generator.model).get("images", ())) if config.generator else ()

    def generate_question(example: DvqaExample) -> str:
        image = ImageFile(Path(images, example.sample.image)) if images else None
        return generator(chain=example.chain, answer=example.answer, image=image, seed=None).question

    with using(config):
        runs = run_examples(generate_question, examples, "Questions")
    errors = [run.error for run in runs if run.error]
    if len(errors) == len(runs):
        raise InputError(f"the generator failed on every question: {errors[0]}")

    pairs = {
        example.sample.id: QuestionPair(real=example.sample.question, written=run.result or "", error=run.error)
        for example, run in zip(examples, runs, strict=True)
    }
    pairs_by_hops = defaultdict(list)
    for example in sorted(examples, key=lambda example: len(example.chain.links)):
        pairs_by_hops[str(len(example.chain.links))].append(pairs[example.sample.id])
    return GeneratorScores(
        by_hops=_compute_text_scores(pairs_by_hops),
        errors=len(errors),
        on_training_images=sum(example.sample.image in training_images for example in examples),
        questions=pairs,
    )


def _compute_text_scores(pairs_by_group: Mapping[str, Sequence[QuestionPair]]) -> dict[str, TextScores]:
    """Compute each group's corpus-level scores with pycocoevalcap. As in the paper, all but CIDEr are in percent."""
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.meteor.meteor import Meteor
    from pycocoevalcap.rouge.rouge import Rouge

    # The tokenizer and METEOR each start a JVM, so all groups share one run of each.
    texts = {text for pairs in pairs_by_group.values() for pair in pairs for text in (pair["real"], pair["written"])}
    tokens_by_text = _tokenize_texts(sorted(texts))
    meteor_scorer = Meteor()
    scores_by_group = {}
    for group, pairs in pairs_by_group.items():
        references = {index: tokens_by_text[pair["real"]] for index, pair in enumerate(pairs)}
        candidates = {index: tokens_by_text[pair["written"]] for index, pair in enumerate(pairs)}
        with redirect_stdout(io.StringIO()):  # Bleu prints its n-gram counts
            bleu, _ = Bleu(4).compute_score(references, candidates)
        rouge, _ = Rouge().compute_score(references, candidates)
        meteor, _ = meteor_scorer.compute_score(references, candidates)
        cider, _ = Cider().compute_score(references, candidates)
        scores_by_group[group] = TextScores(
            n=len(pairs),
            bleu_1=100 * bleu[0],
            bleu_2=100 * bleu[1],
            bleu_3=100 * bleu[2],
            bleu_4=100 * bleu[3],
            rouge_l=100 * float(rouge),
            meteor=100 * float(meteor),
            cider=float(cider),
        )
    return scores_by_group


def _tokenize_texts(texts: Sequence[str]) -> dict[str, list[str]]:
    """Return the PTB tokenization of each text, as the one-item list that pycocoevalcap takes."""
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    # The tokenizer reads one line per text, and METEOR uses "|" as its field separator.
    captions = {text: [{"caption": " ".join(text.replace("|", " ").split())}] for text in texts}
    tokenized = PTBTokenizer().tokenize(captions)
    return {text: tokenized.get(text, [""]) for text in texts}  # it omits empty texts at the end
