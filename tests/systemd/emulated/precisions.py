"""Replays a recording in each precision that a CPU can take, and compares two machines' results.

precisions.py run RECORDING INT8_BUNDLE OUT
precisions.py compare OUT OTHER_OUT
"""

import platform
import sys
from pathlib import Path

import numpy as np

from sonoedge.calibration.compare import compare_results
from sonoedge.edge import Reconstructor, open_recording
from sonoedge.edge.parity import reproduce_known_frames
from sonoedge.edge.replay import replay
from sonoedge.edge.result_file import ResultWriter, read_results

CASES = (("shipped", "float32"), ("small", "float32"), ("small", "int8"))


def run(recording: Path, small: Path, out: Path) -> None:
    out.mkdir()
    for name, precision in CASES:
        bundle = small if name == "small" else None
        with (
            Reconstructor(bundle, backend="cpu", precision=precision) as reconstructor,
            open_recording(recording) as frames,
            ResultWriter(out / f"{name}-{precision}.h5") as writer,
        ):
            known = reproduce_known_frames(reconstructor.bundle, reconstructor.backend)
            replay(frames, reconstructor, writer)
        print(
            f"{platform.machine()}, {name}, {precision}: the known frames' MWUR within {known.mwur:.1e}, "
            f"image within {known.image_mae:.1e} MAE",
            flush=True,
        )


def compare(out: Path, other_out: Path) -> None:
    for name, precision in CASES:
        path, other = (folder / f"{name}-{precision}.h5" for folder in (out, other_out))
        compare_results(path, other)
        with read_results(path) as got, read_results(other) as wanted:
            mwur = np.abs(got.column("mwur") / wanted.column("mwur") - 1)
            image_mae = np.abs(got.column("image") - wanted.column("image")).mean(axis=(1, 2))
        assert np.isfinite(mwur).any(), "every frame was rejected, so nothing was compared"
        print(
            f"{name}, {precision}: {len(mwur)} frames, MWUR within {np.nanmax(mwur):.1e}, "
            f"image within {np.nanmax(image_mae):.1e} MAE"
        )


if __name__ == "__main__":
    {"run": run, "compare": compare}[sys.argv[1]](*map(Path, sys.argv[2:]))
