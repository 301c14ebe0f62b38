"""The examples' data. Put your own files here.

The questions and scene graphs are model-labelled. The photographs come with scikit-image: Eileen Collins by NASA
(public domain), a cat by Stefan van der Walt and an espresso by Rachel Michetti (both CC0).
"""

from importlib.resources import files
from pathlib import Path

QUESTIONS = Path(__file__).parent / "data/questions.csv"
SCENE_GRAPHS = Path(__file__).parent / "data/scene_graphs.json"
IMAGES = Path(files("skimage.data"))
