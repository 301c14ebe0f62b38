"""xlsx workbooks: cells as displayed, sheet selection, merged cells and pictures."""

from datetime import date, datetime, time, timedelta

import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from hopscope import InputError, read_questions
from hopscope.data.formats.number_formats import render_cell


def write_formatted_cell(file, value, number_format, column="answer"):
    with xlsxwriter.Workbook(file) as workbook:
        sheet = workbook.add_worksheet("Data")
        sheet.write_row(0, 0, ["id", "question", column])
        sheet.write_row(1, 0, [1, "What does it show?"])
        sheet.write(1, 2, value, workbook.add_format({"num_format": number_format}))
    return file


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (time(10, 30), "h:mm", "10:30"),
        (time(15, 5), "h:mm AM/PM", "3:05 PM"),
        (time(0, 4, 7), "mm:ss", "04:07"),
        (timedelta(hours=26, minutes=5), "[h]:mm", "26:05"),
        (date(2024, 3, 9), "yyyy-mm-dd", "2024-03-09"),
        (date(2024, 1, 2), "m/d", "1/2"),
        (date(2024, 1, 2), "d-mmm", "2-Jan"),
        (datetime(2024, 3, 9, 8, 5), "[$-409]mmmm d, yyyy hh:mm;@", "March 9, 2024 08:05"),
        (0.45, "0%", "45%"),
        (0.0725, "0.0%", "7.3%"),
        (5, "$0", "$5"),
        (1234.5, '"$"#,##0.00', "$1,234.50"),
        (-5, '"$"#,##0_);[Red]("$"#,##0)', "($5)"),
        (5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "$5.00"),
        (5, "0.00 [$€-407]", "5.00 €"),
        (7, "000", "007"),
        (0.5, "# ?/?", "1/2"),
        (2.75, "# ??/??", "2 3/4"),
        (0.5, "?/8", "4/8"),
        (12, '0" kg"', "12 kg"),
        (-2.5, "General", "-2.5"),
        (0.1 + 0.2, "General", "0.3"),
        (2.0, "General", "2"),
        (0, "General", "0"),
        (1200, "General", "1200"),
        ("007", "@", "007"),
    ],
)
def test_cell_is_read_as_displayed(tmp_path, value, number_format, expected):
    (sample,) = read_questions(write_formatted_cell(tmp_path / "q.xlsx", value, number_format)).examples
    assert sample.answer == expected


@pytest.mark.parametrize(
    ("value", "number_format"), [(date(2024, 1, 2), 14), (12345, "0.00E+00"), (5551234, "000-0000"), (5000, "0,")]
)
def test_cell_with_unknown_display_is_named(tmp_path, value, number_format):
    with pytest.raises(InputError, match=r"q\.xlsx, row 2: cell Data!C2 has the number format"):
        read_questions(write_formatted_cell(tmp_path / "q.xlsx", value, number_format))


def test_cell_with_unknown_display_is_valid_metadata(tmp_path):
    (sample,) = read_questions(write_formatted_cell(tmp_path / "q.xlsx", date(2024, 1, 2), 14, "created")).examples
    assert sample.metadata == {"created": "2024-01-02T00:00:00"}


@given(st.integers(-(10**12), 10**12))
def test_integer_formats_match_python(number):
    assert render_cell(number, "#,##0") == f"{number:,}"
    assert render_cell(number, "0.00") == f"{number}.00"


def test_cover_and_hidden_sheets_are_skipped(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "q.xlsx") as workbook:
        cover = workbook.add_worksheet("About")
        for index, cells in enumerate([["Our test set"], ["question", "What is asked"], ["answer", "The gold"]]):
            cover.write_row(index, 0, cells)
        for name, answer in (("Old", "dog"), ("Data", "cat")):
            sheet = workbook.add_worksheet(name)
            sheet.write_column(0, 0, ["question", "What is it?"])
            sheet.write_column(0, 1, ["answer", answer])
        workbook.get_worksheet_by_name("Old").hide()
    assert [sample.answer for sample in read_questions(tmp_path / "q.xlsx").examples] == ["cat"]


def test_merged_cell_applies_to_each_of_its_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "q.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column(0, 0, ["question", "Who?", "What?"])
        sheet.write(0, 1, "image")
        sheet.merge_range("B2:B3", "a.jpg")
    assert [sample.image for sample in read_questions(tmp_path / "q.xlsx").examples] == ["a.jpg", "a.jpg"]


def test_pictures_on_a_sheet_are_an_error(tmp_path, photos):
    with xlsxwriter.Workbook(tmp_path / "q.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column(0, 0, ["question", "What animal is this?"])
        sheet.insert_image("B2", photos / "cat.jpg")
    with pytest.raises(InputError, match="has pictures on its sheets"):
        read_questions(tmp_path / "q.xlsx")
