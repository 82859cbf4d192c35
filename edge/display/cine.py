"""A result file as a moving picture, or as one picture per frame. Frames are drawn one at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import GifImagePlugin, Image, ImageOps

from ..outputs import whole, whole_files
from ..result_file import ResultFile
from .pictures import side_by_side, uncertainty_scale

_FRAMES_FOR_SCALE = 16
# Browsers slow any shorter GIF delay to 100 ms.
_SHORTEST_GIF_DELAY_MS = 20


def frame_time_ms(results: ResultFile) -> float | None:
    """The usual time between frames, where the scanner gave timestamps."""
    steps_ns = np.diff(results.column("timestamp_ns"))
    usual_ns = float(np.median(steps_ns)) if steps_ns.size else 0.0
    return usual_ns / 1e6 if usual_ns > 0 else None


def sheets(results: ResultFile) -> Iterator[Image.Image]:
    """The four panels of each frame, with one colour scale for all."""
    shown = np.flatnonzero(results.column("verdict") != "rejected")
    sample = shown[:: len(shown) // _FRAMES_FOR_SCALE + 1]
    top = max((uncertainty_scale(results[index].result.uncertainty) for index in sample), default=None)
    return (side_by_side(row.result, top) for row in results)


def write_png(results: ResultFile, path: Path) -> None:
    """The first frame if `path` ends in .png; otherwise a folder of all, numbered by their row."""
    if path.suffix.lower() == ".png":
        with whole(path) as partial:
            next(sheets(results)).save(partial)
        return
    with whole_files(path, replacing="frame_" + "[0-9]" * 6 + ".png") as folder:
        for index, sheet in enumerate(sheets(results)):
            sheet.save(folder / f"frame_{index:06d}.png", compress_level=2)


def write_gif(results: ResultFile, path: Path, frame_ms: float) -> None:
    # Pillow's `save_all` would keep every frame in memory.
    delay_ms = min(max(round(frame_ms, -1), _SHORTEST_GIF_DELAY_MS), 60_000)
    size = None
    with whole(path) as partial, partial.open("wb") as file:
        for sheet in sheets(results):
            fitted = ImageOps.pad(sheet, size) if size and sheet.size != size else sheet
            indexed = fitted.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
            if size is None:
                size = sheet.size
                file.writelines(GifImagePlugin.getheader(indexed.copy(), info={"loop": 0})[0])
            file.writelines(GifImagePlugin.getdata(indexed, duration=delay_ms, include_color_table=True))
        file.write(b";")
