import numpy as np
import pytest
from imagecodecs import spng_decode
from PIL import Image

from ganblot_fast.data.provenance import SOURCE_TYPE, read_label, save_labelled


@pytest.mark.parametrize("shape", [(1, 1), (300, 1), (4000, 2), (9, 3), (1, 4000), (64, 256)])
def test_noise_of_any_shape_and_its_label_survive_other_decoders(tmp_path, shape):
    noise, path = np.random.default_rng(0).integers(0, 256, shape, np.uint8), tmp_path / "a.png"
    save_labelled(path, noise, {"mask": "é", "style": "漢"})
    assert np.array_equal(spng_decode(path.read_bytes()).reshape(shape), noise)
    with Image.open(path) as image:
        image.verify()  # every chunk's checksum
    label = read_label(path)
    assert (label["digital_source_type"], label["mask"], label["style"]) == (SOURCE_TYPE, "é", "漢")
