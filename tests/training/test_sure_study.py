from dataclasses import replace

import numpy as np
import pytest
import scipy.stats

from sonoedge.edge.acquisition import Acquisition, RecordedFrame
from sonoedge.edge.errors import InputError
from sonoedge.edge.readers import open_recording
from sonoedge.edge.recording import RecordingWriter
from sonoedge.simulation.scenes import simulate_like
from sonoedge.training.studies.sure import sampling_operators
from sonoedge.training.studies.sure import study as sure
from sonoedge.training.studies.sure.report import agreement

TOY = 0.0002
ACQUISITION = Acquisition(sampling_frequency_hz=20e6, center_frequency_hz=5e6, pitch_m=0.3e-3)


def recording_of(path, change=lambda samples: samples):
    frame = simulate_like(ACQUISITION, (400, 32), seed=0)
    with RecordingWriter(path) as writer:
        writer.write(RecordedFrame(replace(frame, samples=change(frame.samples))))
    return open_recording(path)


def test_an_interrupted_study_goes_on_and_reports_its_scale(tmp_path, monkeypatch):
    for module in (sure, sampling_operators):
        monkeypatch.setattr(module, "IMAGE_SHAPE", (64, 64))
    out, recording = tmp_path / "out", recording_of(tmp_path / "scan.h5")

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sure, "add_findings", interrupt)
        sure.run(TOY, out, [])
    assert not (out / "report.md").exists()
    # As a kill in the middle of writing leaves them.
    lost = {path: dict(np.load(path)) for path in (*out.rglob("elements-8x.npz"), *out.rglob("1.npz"))}
    for path in lost:
        path.rename(path.with_suffix(".partial"))
    finished = {path: path.stat().st_mtime_ns for path in out.rglob("*.npz")}
    assert (len(lost), len(finished)) == (2, 6)

    sure.run(TOY, out, [recording])
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    for path, arrays in lost.items():
        np.testing.assert_equal(dict(np.load(path)), arrays)
    report = (out / "report.md").read_text(encoding="utf-8")
    assert "Scale 0.0002: a smoke run" in report and "`scan.h5`" in report
    assert report.count("| simulated ") == report.count("| recording 1 ") == 3 * 6
    assert "nan" not in report and " * " not in report
    plots = list(out.glob("*.png"))
    assert len(plots) == 12 and all(f"({plot.name})" in report for plot in plots)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (np.zeros_like, "is blank"),
        (lambda samples: np.where(samples > 0, samples, np.nan).astype(np.float32), "NaN"),
        (lambda samples: samples[:, :8], "at least"),
    ],
)
def test_an_unusable_recording_is_refused_before_any_training(tmp_path, change, cause):
    with pytest.raises(InputError, match=f"scan.h5.*{cause}"):
        sure.run(1, tmp_path / "out", [recording_of(tmp_path / "scan.h5", change)])
    assert not (tmp_path / "out").exists()


def test_the_goal_needs_both_the_ratio_and_r():
    error = np.linspace(1, 3, 40)
    wobble = (-1) ** np.arange(40)
    assert agreement(1.1 * error, error) == "1.10 ± 0.00, 1.00 *"
    assert agreement(0.7 * error, error) == "0.70 ± 0.00, 1.00"
    r, standard_error = scipy.stats.pearsonr(error + wobble, error)[0], scipy.stats.sem(wobble) / 2
    assert agreement(error + wobble, error) == f"1.00 ± {standard_error:.2f}, {r:.2f}"
