"""Measure question generation on GQA's scene graphs.

    python benchmarks/generation.py DIRECTORY [search|sample]...

The search costs were tuned on every second scene graph. These figures are for the others. `search` counts the graphs
that give a question, without a model. `sample` writes 50 questions of 2 hops and 50 of 3, to label beside their images.
"""

import sys
import time
from itertools import product

from common import GQA, GQA_SCENE_GRAPHS, build_config, create_output_directory, read_json, write_json

import hopscope
from hopscope.generation.planning import QuestionPlanner

SAMPLE_SIZE_PER_HOP_COUNT = 50
SAMPLE_SEED = 1


def write_report_graphs(output_directory):
    records = read_json(GQA_SCENE_GRAPHS)
    return write_json(output_directory / "graphs.json", {key: records[key] for key in sorted(records)[1::2]})


def benchmark_search(output_directory):
    graphs = hopscope.read_scene_graphs(write_report_graphs(output_directory))
    graphs = {image_id: graph for image_id, graph in graphs.items() if graph.objects}
    for shortcut_free, hop_count in product((False, True), (1, 2, 3, 4)):
        planner = QuestionPlanner([hop_count], per_image=2, shortcut_free=shortcut_free, seed=0)
        start_time = time.process_time()
        results = [planner.plan_questions(image_id, graph) for image_id, graph in graphs.items()]
        milliseconds = 1000 * (time.process_time() - start_time) / len(graphs)
        specs = [spec for result in results for spec in result]
        print(
            f"{hop_count} hops, {shortcut_free=}: {sum(map(bool, results))} of {len(graphs)} graphs,",
            f"{len(specs)} questions, {sum(spec.record_fields['shortcutFree'] for spec in specs)} shortcut-free,",
            f"{sum(spec.horizontal_link_count for spec in specs)} left or right links, {milliseconds:.0f} ms a graph",
            flush=True,
        )


def write_sample(output_directory):
    graph_file = write_report_graphs(output_directory)
    for hop_count in (2, 3):
        out = output_directory / f"sample-{hop_count}.json"
        summary = hopscope.generate(
            graph_file,
            images=GQA.images,
            hops=hop_count,
            limit=SAMPLE_SIZE_PER_HOP_COUNT,
            out=out,
            seed=SAMPLE_SEED,
            config=build_config(),
        )
        print({key: value for key, value in summary.items() if key != "skipped_details"}, flush=True)


if __name__ == "__main__":
    benchmarks = {"search": benchmark_search, "sample": write_sample}
    for name in sys.argv[2:] or benchmarks:
        benchmarks[name](create_output_directory())
