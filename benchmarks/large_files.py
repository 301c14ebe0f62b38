"""Time commands on files of the size of GQA's training split: python benchmarks/large_files.py DIRECTORY [WORKLOAD...]

The files repeat the real records under new ids. Each figure is for a new process with empty caches.
"""

import json
import shutil
import sys
from itertools import cycle, islice

from common import GQA, GQA_SCENE_GRAPHS, create_output_directory, measure_python, read_json

QUESTION_COUNT = 943_000
GRAPH_COUNT = 75_000


def write_json_object(file, items):
    """Stream (key, value) pairs into one JSON object."""
    with file.open("w") as stream:
        for index, (key, value) in enumerate(items):
            stream.write("," if index else "{")
            stream.write(f"{json.dumps(key)}: {json.dumps(value)}")
        stream.write("}")


def write_inputs(output_directory):
    (output_directory / "images").mkdir()

    def link_image(image_id, copy_index):
        link = output_directory / f"images/{image_id}x{copy_index}.jpg"
        if not link.is_symlink():
            link.symlink_to(GQA.images.absolute() / f"{image_id}.jpg")
        return link.stem

    records = enumerate(islice(cycle(read_json(GQA.questions).values()), QUESTION_COUNT))
    questions = (
        (f"{index:08}", record | {"imageId": link_image(record["imageId"], index // 1200)}) for index, record in records
    )
    write_json_object(output_directory / "questions.json", questions)
    graph_items = enumerate(islice(cycle(read_json(GQA_SCENE_GRAPHS).items()), GRAPH_COUNT))
    graphs = ((link_image(image_id, index), graph) for index, (image_id, graph) in graph_items)
    write_json_object(output_directory / "graphs.json", graphs)
    lines = (json.dumps({"question_id": f"{index:08}", "text": "Yes."}) + "\n" for index in range(QUESTION_COUNT))
    (output_directory / "predictions.jsonl").write_text("".join(lines))


def main(output_directory, selected_names):
    questions = output_directory / "questions.json"
    graphs = output_directory / "graphs.json"
    images = output_directory / "images"
    runs = output_directory / "runs"
    if not images.exists():
        write_inputs(output_directory)
    print(*(f"{file.name}: {file.stat().st_size / 1e6:.0f} MB" for file in (questions, graphs)), flush=True)
    shutil.rmtree(runs, ignore_errors=True)
    cli = ("-m", "hopscope")
    first_ten = ("--images", images, "--limit", 10)
    analyze = (*cli, "analyze", questions, "--paths", "program", "--out", runs / "paths")
    graph_grounder = ("--set", "grounder=scene-graph", "--set", f"grounder.scene_graphs={graphs}")
    image = next(file for file in images.glob("2*") if file.exists())
    workloads = {
        "read_questions": ("-c", f"import hopscope; hopscope.read_questions({str(questions)!r})"),
        "read_scene_graphs": ("-c", f"import hopscope; hopscope.read_scene_graphs({str(graphs)!r})"),
        "load_devset": ("-c", f"import hopscope; hopscope.load_devset({str(questions)!r}, {str(images)!r})"),
        "eval": (*cli, "eval", questions, *first_ten, "--out", runs / "eval"),
        "generate": (*cli, "generate", graphs, *first_ten, "--hops", 3, "--out", runs / "three.json"),
        "ground": (*cli, "ground", image, "man", *graph_grounder),
        "score": (*cli, "score", questions, output_directory / "predictions.jsonl"),
        "analyze": analyze,
        "analyze-again": analyze,
    }
    for name in selected_names or workloads:
        cost = measure_python(*workloads[name], cache_directory=runs / f"cache-{name}")
        print(f"{name}: {cost.seconds:.1f} s, peak {cost.peak_memory_gb:.2f} GB", flush=True)


if __name__ == "__main__":
    main(create_output_directory(), sys.argv[2:])
