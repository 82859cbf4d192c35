"""The way from `not_calibrated_for_source` to `trusted`, as docs/calibration.md tells it."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.signal import resample_poly

from sonoedge.edge import Bundle, Reconstructor, SonoedgeError, open_recording
from sonoedge.edge.front_ends.reference import compound
from sonoedge.edge.readers import read_settings

SCANNER = Path(__file__).parents[2] / "examples" / "pymust_lab.py"


def sonoedge(folder, *arguments):
    command = [sys.executable, "-m", "sonoedge.cli", *arguments, "--settings", "lab.toml"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    for name, count, seed in (("lab", "32", "0"), ("new", "12", "1")):
        subprocess.run([sys.executable, SCANNER, folder / name, count, seed], check=True)
    for arguments in (
        ("calibrate", "lab", "--out", "bundle", "--tolerance", "0.08"),
        ("replay", "new", "--bundle", "bundle", "--out", "new.h5", "--report", "new.html"),
    ):
        done = sonoedge(folder, *arguments)
        assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def new_scenes(lab):
    return list(open_recording(lab / "new", settings=read_settings(lab / "lab.toml")))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_calibrating_turns_a_foreign_scanner_trusted(lab, new_scenes):
    with Reconstructor() as shipped:
        assert [reason.code for reason in shipped.reconstruct(new_scenes[0].frame).reasons] == [
            "not_calibrated_for_source"
        ]
    with h5py.File(lab / "new.h5") as results:
        trusted = results["verdict"].asstr()[:] == "trusted"
        references = np.array([compound(scene.angles) for scene in new_scenes])
        errors, das_errors = (
            np.abs(results[name][:] - references).mean(axis=(1, 2)) for name in ("image", "das")
        )
        np.testing.assert_allclose(results["reference"], references, atol=1e-4)
        np.testing.assert_allclose([results["error"], results["das_error"]], [errors, das_errors], atol=1e-5)
        covered = errors <= results["error_bound"][:]
    assert trusted.sum() >= 8
    assert covered[trusted].mean() >= 0.8
    assert errors[trusted].max() <= 0.08
    assert f"{errors.mean():.4f}" in Page(lab / "new.html").text


@pytest.mark.parametrize("rate_percent", [90, 110])
def test_a_scanner_that_changes_its_rate_under_the_same_header_is_not_trusted(lab, new_scenes, rate_percent):
    with Reconstructor(lab / "bundle") as reconstructor:
        results = [
            reconstructor.reconstruct(
                replace(each.frame, samples=resample_poly(each.frame.samples / 1, rate_percent, 100))
            )
            for each in new_scenes
        ]
    assert {result.verdict for result in results} == {"uncertain"}
    assert sum("echo_frequency_ratio" in result.reasons[0].text for result in results) >= 10


def test_a_tolerance_that_the_bound_exceeds_is_never_trusted(lab, new_scenes, tmp_path):
    bundle = Bundle.load(lab / "bundle")
    sources = {"lab-probe": bundle.calibration.sources["lab-probe"].model_copy(update={"tolerance": 0.01})}
    strict = bundle.save_calibration(
        bundle.calibration.model_copy(update={"sources": sources}), tmp_path / "b"
    )
    with Reconstructor(strict) as reconstructor:
        results = [reconstructor.reconstruct(scene.frame) for scene in new_scenes[:4]]
    bounded = [result for result in results if result.error_bound is not None]
    assert {(result.verdict, result.reasons[0].code, result.confidence) for result in bounded} == {
        ("uncertain", "error_bound_above_tolerance", 0)
    }


def test_copies_of_a_recording_count_as_one(lab):
    (lab / "copies").mkdir()
    for index in range(30):
        shutil.copy(lab / "lab" / f"scene{index % 3}.npy", lab / "copies" / f"{index}.npy")
    done = sonoedge(lab, "calibrate", "copies", "--out", "never")
    assert done.returncode == 2
    assert "at least 29 different scenes, and there are 3 in" in done.stderr
    assert not (lab / "never").exists()


def test_a_calibration_is_refused_by_another_network(lab, tmp_path):
    folder = shutil.copytree(lab / "bundle", tmp_path / "other")
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps({**manifest, "passes": 8}))
    with pytest.raises(SonoedgeError, match="made for other weights"):
        Bundle.load(folder)


def test_the_report_is_self_contained_and_keeps_text_as_text(lab):
    name, source = "<img src=x onerror=alert(1)> é.npy", "<script>alert(2)</script>"
    shutil.copy(lab / "new" / "scene0.npy", lab / name)
    assert sonoedge(lab, "replay", name, "--source", source, "--report", "odd.html").returncode == 0
    page = Page(lab / "odd.html")
    assert name in page.text
    assert source in page.text
    assert "script" not in page.tags
    assert page.links
    assert all(link.startswith("data:image/png") for link in page.links)


def test_against_passes_the_same_results_and_fails_changed_ones(lab):
    arguments = ("replay", "new", "--bundle", "bundle", "--against")
    assert sonoedge(lab, *arguments, "new.h5").returncode == 0
    with h5py.File(shutil.copy(lab / "new.h5", lab / "drifted.h5"), "r+") as results:
        results["mwur"][5] *= 1.03
    done = sonoedge(lab, *arguments, "drifted.h5")
    assert done.returncode == 1
    assert "frame 5: MWUR differs" in done.stderr
