"""The report's HTML page, in a browser."""

import shutil
from pathlib import Path

import dspy
import pytest
from playwright.sync_api import expect
from report_sources import MARKUP_QUESTION, evaluate_constant, evaluate_scripted
from support import build_scene_graph, write_json

import hopscope

pytestmark = pytest.mark.slow
TUNED_INSTRUCTION = "Name it in one word."
GENERATED_RECORD = {
    "question": "Is the cup under the saucer?",
    "answer": "no",
    "imageId": "coffee",
    "formatVersion": 1,
    "chain": [["cup", "under", "saucer"]],
    "chainObjects": [{"name": "cup", "box": [0.3, 0.1, 0.7, 0.7]}, {"name": "saucer", "box": [0.1, 0.2, 0.8, 0.9]}],
}


class FirstChoice(dspy.Module):
    def forward(self, image, question, choices):
        return dspy.Prediction(answer=choices[0])


@pytest.fixture(scope="module")
def sources(question_file, formula_run, photos):
    """One source of each kind: two evaluations, an analysis and a generated set."""
    directory = question_file.parent
    program = hopscope.Direct()
    program.predict.signature = program.predict.signature.with_instructions(TUNED_INSTRUCTION)
    evaluate_scripted(question_file, program, directory / "tuned", "cat", images=photos)
    graph_file = write_json(directory / "graphs.json", {"coffee": build_scene_graph(["cup", "saucer"], [(0, "on", 1)])})
    config = hopscope.load_config(None, ["grounder.kind=scene-graph", f"grounder.scene_graphs={graph_file}"])
    hopscope.analyze(question_file, paths="program", images=photos, out=directory / "hops", config=config)
    generated_set = write_json(directory / "set.json", {"g1": GENERATED_RECORD})
    return [formula_run, directory / "tuned", directory / "hops", generated_set]


@pytest.fixture
def write_report(photos, tmp_path):
    return lambda *sources: Path(hopscope.report(*sources, out=tmp_path / "report.html", images=photos)["out"]).as_uri()


@pytest.fixture
def open_report(open_page, write_report):
    return lambda *sources: open_page(write_report(*sources))


@pytest.fixture
def page(open_report, sources):
    return open_report(*sources)


def download_file(page, button_name, file):
    with page.expect_download() as download:
        page.get_by_role("button", name=button_name).press("Enter")
    download.value.save_as(file)
    return file


def get_tick(page, question):
    return page.locator("article", has_text=question).get_by_label("Use as an example")


def test_page_fits_narrow_viewport_and_shows_markup_as_text(page):
    expect(page.get_by_role("heading", name=MARKUP_QUESTION)).to_be_visible()
    assert page.title() == "hopscope report"
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 360


def test_boxes_are_drawn_enlarged_and_hidden(page):
    card = page.locator("article", has_text="What is on the saucer?")
    expect(card.locator("rect")).to_have_count(2)
    expect(page.locator("article line.false-link")).to_have_count(1)
    card.get_by_role("button", name="Enlarge").click()
    expect(page.locator("dialog figcaption")).to_contain_text("saucer")
    assert page.locator("dialog img").bounding_box()["width"] > 1.5 * card.locator("img").bounding_box()["width"]
    page.keyboard.press("Escape")
    page.get_by_label("Boxes").uncheck()
    expect(page.locator("article rect")).to_have_count(0)


@pytest.mark.parametrize("width", [360, 1280])
def test_broken_button_shows_the_list_and_keeps_the_focus(open_report, run_pair, width):
    page = open_report(*run_pair)
    page.set_viewport_size({"width": width, "height": 500})
    page.get_by_label("Search").fill("no such question")
    page.get_by_role("button", name="3 broken").press("Enter")
    expect(page.locator("article")).to_have_count(3)
    expect(page.locator("article").first).to_be_in_viewport()
    expect(page.get_by_role("button", name="3 broken")).to_be_focused()


def test_headline_matches_compare_overall_and_for_a_group(open_report, run_pair):
    page = open_report(*run_pair)
    (change,) = hopscope.compare(*run_pair)["comparisons"]
    expect(page.locator(".headline h2")).to_have_text(f"b is better than a, by {change['difference']:.1f} points")
    expect(page.locator(".headline")).to_contain_text("+{:.1f} to +{:.1f}".format(*change["interval"]))
    page.get_by_role("button", name="1-hop").press("Enter")
    expect(page.locator(".headline")).to_contain_text("+{:.1f} to +{:.1f}".format(*change["by_hops"]["1"]["interval"]))
    expect(page.get_by_role("button", name="1-hop")).to_be_focused()


def test_filters_combine_and_survive_reload_and_back(open_report, run_pair):
    page = open_report(*run_pair)
    page.get_by_label("hops", exact=True).select_option("1-hop")
    page.get_by_label("Group by").select_option("topic")
    page.get_by_role("button", name="x", exact=True).click()
    page.get_by_label("Search").press_sequentially("Q10")
    get_tick(page, "Q10?").check()
    page.reload()
    expect(page.locator("#count")).to_have_text("1 of 60 questions")
    page.go_back()
    expect(page.locator("#count")).to_have_text("15 of 60 questions")
    expect(get_tick(page, "Q10?")).to_be_checked()


def test_unfinished_run_is_marked_and_has_no_verdict(open_report, run_pair, tmp_path):
    rows_file = shutil.copytree(run_pair[1], tmp_path / "partial") / "predictions.jsonl"
    rows_file.write_text("".join(rows_file.read_text().splitlines(keepends=True)[:20]))
    page = open_report(run_pair[0], tmp_path / "partial")
    expect(page.locator(".headline h2")).to_contain_text("No verdict")
    expect(page.locator(".headline")).to_contain_text("partial: 40 still to run")
    page.get_by_label("Run", exact=True).select_option("partial")
    page.get_by_label("Result").select_option("not run")
    expect(page.locator("#count")).to_have_text("40 of 60 questions")


def test_conflicting_gold_answers_get_separate_cards_and_choices_are_searched(open_report, tmp_path):
    for gold in ("oak", "elm"):
        rows = [{"question": "Which?", "answer": gold, "choices": ["oak", "elm", "birch"]}]
        evaluate_scripted(write_json(tmp_path / f"{gold}.json", rows), FirstChoice(), tmp_path / gold)
    page = open_report(tmp_path / "oak", tmp_path / "elm")
    page.get_by_label("Search").fill("BIRCH")
    expect(page.locator("article", has_text="another gold answer").locator("ol[type=A]")).to_have_count(2)


def test_ticks_under_several_runs_download_as_one_tuned_program(page, tmp_path):
    for run_name, question in (("tuned", "What animal"), ("tuned", "under the saucer"), ("a|b", "on the saucer")):
        page.get_by_label("Run", exact=True).select_option(run_name)
        get_tick(page, question).press("Space")
    page.get_by_text("Correct", exact=True).click()
    page.get_by_label("Corrected answer").fill("yes")
    predictor = hopscope.load_program(download_file(page, "3 examples for tuned", tmp_path / "demos.json")).predict
    assert predictor.signature.instructions == TUNED_INSTRUCTION
    assert sorted(demo["answer"] for demo in predictor.demos) == ["cat", "cup", "yes"]
    page.get_by_label("Keep").uncheck()
    expect(page.get_by_role("button", name="Download 2 examples")).to_be_visible()


def test_marks_stay_on_their_questions_when_the_report_grows(open_report, write_report, sources):
    page = open_report(sources[3])
    get_tick(page, "under the saucer").check()
    page.get_by_label("Keep").uncheck()
    write_report(*sources)
    page.reload()
    expect(page.locator("article:has(input:checked:not(.keep)) h3")).to_have_text([GENERATED_RECORD["question"]])
    expect(page.get_by_label("Keep")).not_to_be_checked()


def test_ticks_merge_across_tabs_links_and_files(open_page, write_report, run_pair, tmp_path):
    url = write_report(*run_pair)
    page = open_page(url)
    page.on("dialog", lambda dialog: dialog.accept())
    get_tick(page, "Q1?").check()
    shared_link = page.url
    get_tick(page, "Q1?").uncheck()
    get_tick(page, "Q2?").check()
    get_tick(open_page(url), "Q3?").check()
    expect(get_tick(page, "Q3?")).to_be_checked()
    page.goto(shared_link)
    page.get_by_role("button", name="Ticks and reviews (3)").click()
    marks_file = download_file(page, "Save to a file", tmp_path / "marks.json")
    page.get_by_role("button", name="Clear ticks").click()
    expect(page.locator("dialog li")).to_have_count(0)
    page.locator("dialog input[type=file]").set_input_files(marks_file)
    expect(page.locator("dialog li")).to_contain_text(["Q1?", "Q2?", "Q3?"])


def test_reviews_merge_across_tabs_and_download_as_a_question_set(open_page, write_report, photos, tmp_path):
    records = {"1": GENERATED_RECORD | {"question": "Edited?"}, "2": GENERATED_RECORD}
    url = write_report(write_json(tmp_path / "set.json", records))
    page, other_page = open_page(url), open_page(url)
    other_page.get_by_label("Keep").nth(1).uncheck()
    page.get_by_text("Correct", exact=True).first.click()
    page.get_by_label("Corrected answer").first.fill("mug")
    expect(other_page.get_by_label("Corrected answer").first).to_have_value("mug")
    file = download_file(page, "Download 1 kept question", tmp_path / "kept.json")
    (row,) = evaluate_constant(file, "mug", tmp_path / "run", images=photos).rows
    assert row["question"] == "Edited?"
    assert row["score"] == 1
    assert row["hops"] == 1
