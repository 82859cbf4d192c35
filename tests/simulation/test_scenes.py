import subprocess
import sys

import numpy as np
import pytest
import scipy.ndimage

from sonoedge.calibration.metrics import speckle, speckle_region
from sonoedge.edge import SonoedgeError, open_recording
from sonoedge.edge.front_ends.reference import das_image
from sonoedge.simulation.dataset import write_scenes
from sonoedge.simulation.scenes import simulate_scene


def test_thesis_scene_is_one_dark_cyst_in_rayleigh_speckle():
    scene = simulate_scene("thesis", 3)
    assert scene.frame.samples.shape == (1290, 128)
    assert scene.target.shape == (256, 128)
    assert scipy.ndimage.label(scene.target_mask)[1] == 1
    assert scene.target[scene.target_mask].mean() < scene.target[~scene.target_mask].mean() - 0.15
    tissue = ~scipy.ndimage.binary_dilation(scene.target_mask, iterations=12) & speckle_region(scene.target)
    assert speckle(scene.target, tissue, 60).snr == pytest.approx(np.sqrt(np.pi / (4 - np.pi)), rel=0.06)


def test_compounded_target_has_darker_cysts_than_one_angle():
    scene = simulate_scene("tissue", (2, 0))
    das, inside = das_image(scene.frame)[0], scene.target_mask

    def contrast(image):
        return image[~inside].mean() - image[inside].mean()

    assert contrast(scene.target) > contrast(das) + 0.05


def test_an_extended_file_equals_one_made_at_once_on_other_threads(tmp_path):
    write_scenes(tmp_path / "whole.h5", "thesis", 4, seed=5, threads=3)
    write_scenes(tmp_path / "parts.h5", "thesis", 2, seed=5, threads=1)
    write_scenes(tmp_path / "parts.h5", "thesis", 4, seed=5, threads=1)
    whole, parts = (list(open_recording(tmp_path / name)) for name in ("whole.h5", "parts.h5"))
    assert (
        len({scene.clip for scene in parts}) == len({scene.frame.samples.tobytes() for scene in parts}) == 4
    )
    for first, second in zip(whole, parts, strict=True):
        assert np.array_equal(first.frame.samples, second.frame.samples)
        assert np.array_equal(first.target, second.target)


def test_other_files_are_left_alone(tmp_path):
    write_scenes(tmp_path / "scenes.h5", "thesis", 1, seed=5, threads=1)
    (tmp_path / "notes.h5").write_text("mine")
    for name in ("scenes.h5", "notes.h5"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(SonoedgeError, match="another --out"):
            write_scenes(tmp_path / name, "thesis", 2, seed=6, threads=1)
        assert (tmp_path / name).read_bytes() == before


def test_simulating_and_reconstructing_need_no_pytorch():
    code = (
        "import sys, sonoedge.cli.demo; from sonoedge.edge import Reconstructor;"
        "Reconstructor(backend='cpu'); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
