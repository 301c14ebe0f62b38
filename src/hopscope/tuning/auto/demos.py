"""Generate the candidates that change a predictor's demos. Those that take labeled examples are cross-fitted."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import dspy

from hopscope.data.image_file import iter_images
from hopscope.heuristics.nearest import Nearest
from hopscope.predict.demo_pool import Demo, DemoPool, RetrievalKind
from hopscope.predict.demo_selection import select_balanced_demos
from hopscope.predict.predictor import get_retrieval_fields, set_nearest
from hopscope.runtime.program_spec import get_predictors
from hopscope.tuning.auto.mutations import PredictorEdit, build_predictor_change
from hopscope.tuning.candidates import Candidate, TuningExample, interleave_clusters

_TEXT_DEMO_COUNTS = (8, 4)
_IMAGE_DEMO_COUNT = 4
_MIN_FIXED_IMAGE_DEMOS = 2
_MAX_BALANCED_LABELS = 8

# Changes a predictor in place. It also receives the program that contains it, and the demos that it may use.
_DemoEdit = Callable[[dspy.Module, dspy.Predict, list[Demo]], None]


class DemoVariants:
    """The ways to change the demos of one predictor. Each method yields the most promising candidates first.

    Args:
        parent: The program to change.
        predictor_name: The predictor to change.
        examples: The source of labeled demos.
        shots: The maximum number of demos in a prompt.
    """

    def __init__(self, parent: Candidate, predictor_name: str, examples: Sequence[TuningExample], shots: int) -> None:
        self._parent = parent
        self._predictor_name = predictor_name
        self._predictor = get_predictors(parent.get_program())[predictor_name]
        self._retriever: DemoPool | None = getattr(self._predictor, "nearest", None)
        self._label = list(self._predictor.signature.output_fields)[-1]
        self._shots = shots
        # Fixed demos are taken from the front. So they come from one fold, and the others score the very same set.
        examples_by_fold = sorted(interleave_clusters(examples, chunk_size=1), key=lambda example: example.fold)
        self._demos = self._collect_demos(examples_by_fold)
        self._text_fields = get_retrieval_fields(self._predictor.signature)
        texts = {tuple(str(demo.get(name)) for name in self._text_fields) for _, demo in self._demos}
        self._has_varied_text = len(texts) > 1

    def vary_text_demos(self) -> Iterator[Candidate]:
        """Yield candidates with demos whose images are left out."""
        if not self._has_varied_text:
            return
        if self._retriever and self._retriever.kind == "text":
            yield self._fit("an extended demo pool", _extend_pool, keeps_images=False)
        counts = list(dict.fromkeys(min(count, self._shots) for count in _TEXT_DEMO_COUNTS))
        for count in counts:
            if count < len(self._demos):
                yield self._fit_retriever(count, "text", keeps_images=False)
        yield self._fit_balanced_demos(counts[0], keeps_images=False)

    def vary_image_demos(self, can_compare_images: bool) -> Iterator[Candidate]:
        """Yield candidates with demos that show their images. Retrieval by image needs `can_compare_images`."""
        if not any(any(iter_images(dict(demo))) for _, demo in self._demos):
            return
        count = min(_IMAGE_DEMO_COUNT, self._shots)
        is_applicable: dict[RetrievalKind, bool] = {
            "image": can_compare_images,
            "both": can_compare_images and self._has_varied_text,
            "text": self._has_varied_text,
        }
        for kind in filter(is_applicable.get, is_applicable):
            if get_retrieval_fields(self._predictor.signature, kind):
                yield self._fit_retriever(count, kind, keeps_images=True)
        label_count = len({str(demo.get(self._label)) for _, demo in self._demos})
        fixed_count = max(_MIN_FIXED_IMAGE_DEMOS, label_count if label_count <= _MAX_BALANCED_LABELS else 0)
        yield self._fit_balanced_demos(min(fixed_count, self._shots), keeps_images=True)

    def vary_number_and_order(self) -> Iterator[Candidate]:
        """Yield candidates with more, fewer or reversed demos, if the predictor has any."""
        retriever = self._retriever
        if retriever:
            for count in dict.fromkeys([min(2 * retriever.count, self._shots), retriever.count // 2]):
                if count and count != retriever.count:
                    yield self._edit(f"{count} retrieved demos", partial(_edit_retriever, {"count": count}))
        if retriever and retriever.count > 1:
            position = "first" if retriever.order == "nearest_last" else "last"
            yield self._edit(f"the nearest demo {position}", partial(_edit_retriever, {"order": f"nearest_{position}"}))
        fixed_count = len(self._predictor.demos)
        if fixed_count > 1:
            yield self._edit("reversed demos", partial(_slice_demos, slice(None, None, -1)))
            yield self._edit(f"{fixed_count // 2} of the fixed demos", partial(_slice_demos, slice(fixed_count // 2)))
        if fixed_count:
            yield self._edit("no fixed demos", partial(_slice_demos, slice(0)))

    def _collect_demos(self, examples: Sequence[TuningExample]) -> list[tuple[int, Demo]]:
        """Return (fold, demo) for the examples with the predictor's required fields, or else for its correct calls."""
        fields = self._predictor.signature.fields
        required_names = [name for name, field in fields.items() if field.is_required()]
        demos = [
            (example.fold, dict(example.example))
            for example in examples
            if all(name in example.example for name in required_names)
        ]
        if not demos:
            demos = [
                (call.example.fold, {**call.inputs, **call.outputs})
                for call in self._parent.iter_calls(examples)
                if call.predictor_name == self._predictor_name and (self._parent.outcomes[call.example].score or 0) >= 1
            ]
        return [(fold, {name: demo[name] for name in fields if demo.get(name) is not None}) for fold, demo in demos]

    def _fit_retriever(self, count: int, kind: RetrievalKind, keeps_images: bool) -> Candidate:
        def set_retriever(program: dspy.Module, predictor: dspy.Predict, demos: list[Demo]) -> None:
            predictor.demos = []
            set_nearest(program, predictor, Nearest(demos, count, get_retrieval_fields(predictor.signature, kind)))

        criterion = "image and text" if kind == "both" else kind
        description = f"the {count} nearest {'image ' if keeps_images else ''}demos by {criterion}"
        return self._fit(description, set_retriever, keeps_images)

    def _fit_balanced_demos(self, count: int, keeps_images: bool) -> Candidate:
        def set_demos(_program: dspy.Module, predictor: dspy.Predict, demos: list[Demo]) -> None:
            labeled_demos = [demo for demo in demos if self._label in demo]
            predictor.demos = [
                dspy.Example(**demo) for demo in select_balanced_demos(labeled_demos, count, self._label)
            ]

        return self._fit(f"{count} label-balanced {'image ' if keeps_images else ''}demos", set_demos, keeps_images)

    def _fit(self, description: str, edit: _DemoEdit, keeps_images: bool) -> Candidate:
        def edit_without_fold(program: dspy.Module, predictor: dspy.Predict, held_out_fold: int | None) -> None:
            demos = [demo for fold, demo in self._demos if fold != held_out_fold]
            edit(program, predictor, demos if keeps_images else list(map(_remove_images, demos)))

        return self._edit(description, edit_without_fold, is_fitted=True)

    def _edit(self, description: str, edit: PredictorEdit, is_fitted: bool = False) -> Candidate:
        change = build_predictor_change(self._predictor_name, edit)
        return Candidate(f"{description} for {self._predictor_name}", change, self._parent, is_fitted=is_fitted)


def _remove_images(demo: Demo) -> Demo:
    return {name: value for name, value in demo.items() if not any(iter_images(value))}


def _extend_pool(_program: dspy.Module, predictor: dspy.Predict, demos: list[Demo]) -> None:
    predictor.nearest = predictor.nearest.with_demos(demos)


def _edit_retriever(
    changes: dict[str, object], _program: dspy.Module, predictor: dspy.Predict, _fold: int | None
) -> None:
    predictor.nearest = replace(predictor.nearest, **changes)


def _slice_demos(selection: slice, _program: dspy.Module, predictor: dspy.Predict, _fold: int | None) -> None:
    predictor.demos = predictor.demos[selection]
