"""Every study of the thesis, at a size that shows only that it runs and adds up."""

import re
import signal

import numpy as np
import pytest

from sonoedge.edge.acquisition import Acquisition, RecordedFrame
from sonoedge.edge.errors import InputError
from sonoedge.edge.readers import open_recording
from sonoedge.edge.reconstructor import Reconstructor
from sonoedge.edge.recording import RecordingWriter
from sonoedge.simulation.scenes import SETUPS, simulate_like
from sonoedge.training.recipe import load_recipe
from sonoedge.training.studies.lab import scaled

TOY = ("--scale", 0.005, "--shrink", 8)
OTHER_PROBE = Acquisition(
    sampling_frequency_hz=7e6, center_frequency_hz=7e6, demodulation_frequency_hz=7e6, pitch_m=0.2e-3
)


def write(path, acquisition):
    with RecordingWriter(path) as writer:
        for seed in range(3):
            writer.write(RecordedFrame(simulate_like(acquisition, (320, 64), seed, True), str(seed)))
    return path


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return write(tmp_path_factory.mktemp("scan") / "scan.h5", OTHER_PROBE)


@pytest.fixture
def study(run, out, scan):
    def run_study(name, recordings=(scan,)):
        text = run("study", name, *recordings, *TOY, "--out", out)
        assert "Scale 0.005, frames shrunk 8 times: a reduced run, not a reproduction" in text
        [folder] = out.glob(f"{name}-*")
        assert (folder / "report.md").read_text(encoding="utf-8") in text
        plots = re.findall(r"\]\((.*png)\)", text)
        assert plots and all((folder / plot).read_bytes().startswith(b"\x89PNG") for plot in plots)
        return text

    return run_study


def number(cell):
    return float(cell.split()[0])


def test_baseline_prints_what_its_bundle_serves(study, rows_of):
    text = study("baseline")
    validation, test, real = rows_of(text)
    assert [row["frames"] for row in (validation, test, real)] == ["4", "4", "3"]
    assert "MAE 0.0691" in test["published"] and real["DAS"] == "0.0000"
    bundle = re.search(r"The bundle is (.*)\.\n", text)[1]
    with Reconstructor(bundle) as reconstructor:
        frames = list(open_recording(reconstructor.bundle.path.parents[2] / "scenes.h5"))[-4:]
        results = [reconstructor.reconstruct(each.frame) for each in frames]
    errors = [np.abs(result.image - each.target).mean() for result, each in zip(results, frames, strict=True)]
    assert number(test["MAE"]) == pytest.approx(np.mean(errors), abs=1e-4)
    r = np.corrcoef(errors, [result.mwur for result in results])[0, 1]
    assert number(test["r(MWUR, MAE)"]) == pytest.approx(r, abs=0.01)


def test_scores(study, rows_of):
    rows = rows_of(study("scores"))
    assert [row["published"] for row in rows][:4] == ["0.665", "0.654", "0.892", "0.378"]
    assert len(rows) == 9 and all(abs(number(row["Pearson r with MAE"])) <= 1 for row in rows)


def test_real(study, rows_of):
    rows = rows_of(study("real"))
    assert [row["score"] for row in rows] == ["MWUR", "UQmean", "UQmax"]
    assert all(0 <= number(row["AUC"]) <= 1 for row in rows)


def test_dropout_spreads_the_passes_more_at_each_rate(study, rows_of):
    mwur = [number(row["MWUR"]) for row in rows_of(study("dropout"))]
    assert len(mwur) == 9 and mwur[:7] == sorted(mwur[:7]) and mwur[8] < mwur[7]


def test_a_constant_divisor_changes_nothing(study, rows_of):
    plain, own, constant = ([row["r, validation"], row["r, test"]] for row in rows_of(study("normalisation")))
    assert plain == constant != own


def test_losses(study, rows_of):
    rows = rows_of(study("losses"))
    assert [row["loss"] for row in rows[:3]] == ["mae", "mwur", "mae+mwur"]
    single, shared, apart = (number(row["GFLOP"]) for row in rows[3:])
    assert single < shared < 0.85 * apart


def test_reduced(study, rows_of):
    rows = rows_of(study("reduced"))
    assert [row["loss"] for row in rows] == [
        f"{loss}, 1/{n}" for loss in ("mae", "mae+mwur") for n in (4, 8, 16)
    ]


def test_photoacoustics(study, rows_of):
    assert [row["published"] for row in rows_of(study("photoacoustics", ()))] == ["r 0.471", "r 0.142"]


def test_a_killed_study_goes_on(run, spawn, rows_of, tmp_path):
    command, out = ("study", "scores", *TOY, "--out"), tmp_path / "killed"
    process = spawn(*command, out, until=lambda: any(out.glob("runs/*/*/checkpoint.pt")))
    process.kill()
    assert process.wait() == -signal.SIGKILL
    [examples] = out.glob("runs/*/examples-*.npy")
    written_ns = examples.stat().st_mtime_ns
    assert rows_of(run(*command, out)) == rows_of(run(*command, tmp_path / "unbroken")) != []
    assert examples.stat().st_mtime_ns == written_ns


def test_real_frames_are_asked_for_before_any_work(run, scan, tmp_path):
    with pytest.raises(InputError, match="needs real frames"):
        run("study", "real", "--out", tmp_path / "out")
    other = write(tmp_path / "other.h5", OTHER_PROBE.model_copy(update={"pitch_m": 0.25e-3}))
    with pytest.raises(InputError, match=r"other\.h5.*pitch_m"):
        run("study", "real", scan, other, "--out", tmp_path / "out")
    assert not (tmp_path / "out" / "runs").exists()


def test_scale_one_is_the_recipe():
    thesis = load_recipe("thesis")
    full = scaled(thesis, 1.0, SETUPS["thesis"])
    assert full.scenes.count == 8000 and full.model_copy(update={"scenes": thesis.scenes}) == thesis
