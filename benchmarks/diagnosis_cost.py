"""Compare the cost of a diagnosis on GQA with that of the plain run, and resume it from half of its probes.

Usage: python benchmarks/diagnosis_cost.py OUT [IMAGE_COUNT]

No response of an earlier run is read. Every call's input tokens include its image's, as an API bills them. A tile is
one distinct image or crop that the vision tower encodes.
"""

import sys

from common import GQA, build_config, create_output_directory, read_run_rows, write_gqa_subset

import hopscope


def list_causes(summary):
    return [(row.get("cause"), row.get("failed_hop")) for row in summary.rows]


def print_cost(summary):
    plain_usage = summary["usage"]
    probe_usage = summary["diagnosis"]["usage"]
    probes = [(row["image"], probe) for row in summary.rows for probe in row["diagnosis"]["probes"]]
    crop_count = len({(image, tuple(probe["box"])) for image, probe in probes if probe["kind"] == "crop"})
    costs = {key: (plain_usage[key], probe_usage[key]) for key in ("calls", "input_tokens", "output_tokens")}
    costs["tiles"] = (len({row["image"] for row in summary.rows}), crop_count)
    for name, (plain_cost, probe_cost) in costs.items():
        total = plain_cost + probe_cost
        print(f"{name}: plain {plain_cost}, diagnosis {total}, ratio {total / plain_cost:.2f}", flush=True)


def main():
    output_directory = create_output_directory(exist_ok=False)
    image_count = int(sys.argv[2]) if len(sys.argv) > 2 else 3
    questions = write_gqa_subset(output_directory / "questions.json", slice(image_count))
    options = {"images": GQA.images, "config": build_config(), "out": output_directory / "run"}
    with hopscope.track_cost(cache=False):
        summary = hopscope.diagnose(questions, **options)
    print(f"n {summary['n']}, causes", {cause: share["n"] for cause, share in summary["by_cause"].items()})
    print_cost(summary)

    probes_file = output_directory / "run/probes/predictions.jsonl"
    probes_file.write_bytes(probes_file.read_bytes()[: probes_file.stat().st_size // 2])  # with a torn last line
    kept_count = probes_file.read_text().count("\n")
    resumed = hopscope.diagnose(questions, **options)
    added_count = len(read_run_rows(probes_file.parent)) - kept_count
    print(
        f"resumed: {kept_count} kept, {added_count} probed, same causes {list_causes(resumed) == list_causes(summary)}"
    )


if __name__ == "__main__":
    main()
