import numpy as np
import pytest
from PIL import Image
from skimage.data import astronaut

from tests.run.processes import PLUGIN, Lab


@pytest.fixture
def lab(tmp_path, install_plugin):
    """A scratch folder with 40 images to evaluate on, 2 to train on, and the watching plugin."""
    install_plugin("watcher", PLUGIN)
    for number in range(42):
        folder = tmp_path / ("images" if number < 40 else "training")
        folder.mkdir(exist_ok=True)
        Image.fromarray(np.roll(astronaut(), 11 * number, 1)[::4, ::4]).save(folder / f"{number}.png")
    lab = Lab(tmp_path, "images")
    yield lab
    lab.close()
