import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

PROJECT = Path(__file__).parents[1]


def test_wheel_contains_every_source_file(tmp_path):
    (wheel,) = WheelBuilder(str(PROJECT)).build(directory=str(tmp_path), versions=["standard"])
    source_files = (file for file in (PROJECT / "src").rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    assert {file.relative_to(PROJECT / "src").as_posix() for file in source_files} <= set(
        zipfile.ZipFile(wheel).namelist()
    )
