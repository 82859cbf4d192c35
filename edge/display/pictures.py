"""Results as pictures: titled panels at true aspect, with millimetre scales."""

import math
import textwrap
from functools import cache
from typing import Literal

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from ..result import Result

Panel = Literal["das", "image", "reference", "mask", "uncertainty"]
Extent = tuple[float, float]
TITLES: dict[Panel, str] = {
    "das": "Delay and sum",
    "image": "Reconstruction",
    "reference": "Reference",
    "mask": "Mask",
    "uncertainty": "Uncertainty",
}

_BACKGROUND, _TEXT, _MUTED, _RULE, _MASK = "#11151c", "#eef1f6", "#98a2b3", "#3a4353", "#35d0e0"
_VERDICT_COLOURS = {"trusted": "#4ade80", "uncertain": "#fbbf24", "rejected": "#f87171"}
# Dark to bright with rising lightness, so that it reads in grey and to the colour-blind.
_HEAT = np.array([(4, 4, 18), (74, 18, 110), (176, 48, 92), (244, 130, 30), (252, 248, 170)])
_LARGEST_WIDTH, _LARGEST_HEIGHT = 400, 480
_LEFT, _TOP, _RIGHT, _BOTTOM = 44, 46, 14, 34
_COLOUR_BAR, _FOOTER = 62, 76


def side_by_side(result: Result, uncertainty_max: float | None = None) -> Image.Image:
    """Every panel that the result has, above the verdict. A series shares one `uncertainty_max`."""
    kinds: list[Panel] = [kind for kind in TITLES if kind != "reference" or result.reference is not None]
    row = in_a_row([panel(result, kind, uncertainty_max) for kind in kinds])
    sheet = ImageOps.expand(row, (0, 0, 0, _FOOTER), _BACKGROUND)
    _draw_verdict(ImageDraw.Draw(sheet), result, top=row.height, width=row.width)
    return sheet


def in_a_row(panels: list[Image.Image]) -> Image.Image:
    return Image.fromarray(np.hstack([np.asarray(each) for each in panels]))


def panel(result: Result, kind: Panel, uncertainty_max: float | None = None) -> Image.Image:
    """One titled panel. What a rejected frame lacks is left black."""
    x_m, z_m = result.x_m or (-0.02, 0.02), result.z_m or (0.0, 0.04)
    size = _true_size(x_m, z_m)
    if kind == "uncertainty":
        top = uncertainty_max or uncertainty_scale(result.uncertainty)
        spread = None if result.uncertainty is None else result.uncertainty / top
        picture = _heat(grey(spread, size))
        return _with_colour_bar(_framed(picture, result.x_m, result.z_m, TITLES[kind]), size[1], top)
    picture = grey(result.image if kind == "mask" else getattr(result, kind), size).convert("RGB")
    if kind == "mask" and result.mask is not None:
        _draw_mask(picture, result.mask)
    return _framed(picture, result.x_m, result.z_m, TITLES[kind])


def bmode_panel(image: Float[np.ndarray, "depth width"], x_m: Extent, z_m: Extent, title: str) -> Image.Image:
    """A panel of any image that runs from 0 to 1."""
    return _framed(grey(image, _true_size(x_m, z_m)), x_m, z_m, title)


def grey(image: Float[np.ndarray, "depth width"] | None, size: tuple[int, int]) -> Image.Image:
    """Eight bits, resampled so that the first and last pixel centres stay the first and last."""
    if image is None:
        return Image.new("L", size)
    # Pillow aligns the pixels' edges; a border lets it be told where the centres go.
    steps = [(old - 1) / max(new - 1, 1) for old, new in zip(image.shape[::-1], size, strict=True)]
    border = math.ceil(max(steps))
    padded = Image.fromarray(np.pad(np.nan_to_num(image).astype(np.float32), border, mode="edge"))
    left, top = (border + 0.5 - step / 2 for step in steps)
    box = (left, top, left + steps[0] * size[0], top + steps[1] * size[1])
    resized = np.asarray(padded.resize(size, Image.Resampling.BICUBIC, box))
    return Image.fromarray((resized.clip(0, 1) * 255).round().astype(np.uint8))


def uncertainty_scale(uncertainty: np.ndarray | None) -> float:
    """A round number that nearly all of `uncertainty` stays under."""
    top = 0.0 if uncertainty is None else float(np.percentile(uncertainty, 99.5))
    return _round_up(top, (1, 1.5, 2, 3, 4, 5, 6, 8, 10)) if top > 0 else 1.0


def _round_up(value: float, steps: tuple[float, ...]) -> float:
    decade = 10.0 ** math.floor(math.log10(value))
    return next(step * decade for step in steps if step * decade >= value)


def _true_size(x_m: Extent, z_m: Extent) -> tuple[int, int]:
    width_m, height_m = x_m[1] - x_m[0], z_m[1] - z_m[0]
    pixels_per_m = min(_LARGEST_WIDTH / width_m, _LARGEST_HEIGHT / height_m)
    return round(width_m * pixels_per_m) + 1, round(height_m * pixels_per_m) + 1


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _heat(levels: Image.Image) -> Image.Image:
    stops = np.linspace(0, 255, len(_HEAT))
    table = np.transpose([np.interp(np.arange(256), stops, channel) for channel in _HEAT.T])
    return Image.fromarray(table.astype(np.uint8)[np.asarray(levels)])


def _draw_mask(picture: Image.Image, mask: np.ndarray) -> None:
    inside = grey(mask, picture.size).point([0] * 128 + [255] * 128)
    interior = inside.filter(ImageFilter.MinFilter(3))
    opacity = np.where(np.asarray(interior), 70, np.asarray(inside)).astype(np.uint8)
    picture.paste(_MASK, mask=Image.fromarray(opacity))


def _ticks(extent_m: Extent, pixels: int) -> list[tuple[int, str]]:
    """The pixel and the label, in millimetres, of each tick."""
    first, last = 1e3 * extent_m[0], 1e3 * extent_m[1]
    step = _round_up((last - first) * 48 / pixels, (1, 2, 5, 10))
    marks = range(math.ceil(first / step - 1e-6), math.floor(last / step + 1e-6) + 1)
    return [(round((n * step - first) / (last - first) * (pixels - 1)), f"{n * step:g}") for n in marks]


def _framed(picture: Image.Image, x_m: Extent | None, z_m: Extent | None, title: str) -> Image.Image:
    title_width = math.ceil(_font(19).getlength(title))
    border = (_LEFT, _TOP, _RIGHT + max(title_width - picture.width, 0), _BOTTOM)
    canvas = ImageOps.expand(picture.convert("RGB"), border, _BACKGROUND)
    draw = ImageDraw.Draw(canvas)
    bottom = _TOP + picture.height
    draw.rectangle((_LEFT - 1, _TOP - 1, _LEFT + picture.width, bottom), outline=_RULE)
    draw.text((_LEFT, _TOP - 13), title, _TEXT, _font(19), anchor="ls")
    if x_m and z_m:
        for pixel, label in _ticks(z_m, picture.height):
            draw.line((_LEFT - 6, _TOP + pixel, _LEFT - 1, _TOP + pixel), _MUTED)
            draw.text((_LEFT - 10, _TOP + pixel), label, _MUTED, _font(13), anchor="rm")
        for pixel, label in _ticks(x_m, picture.width):
            draw.line((_LEFT + pixel, bottom, _LEFT + pixel, bottom + 5), _MUTED)
            draw.text((_LEFT + pixel, bottom + 20), label, _MUTED, _font(13), anchor="ms")
        draw.text((_LEFT - 12, bottom + 20), "mm", _MUTED, _font(13), anchor="rs")
    return canvas


def _with_colour_bar(framed: Image.Image, height: int, top: float) -> Image.Image:
    canvas = ImageOps.expand(framed, (0, 0, _COLOUR_BAR, 0), _BACKGROUND)
    canvas.paste(_heat(ImageOps.flip(Image.linear_gradient("L")).resize((10, height))), (framed.width, _TOP))
    draw = ImageDraw.Draw(canvas)
    for share in (0, 0.5, 1):
        at = (framed.width + 16, _TOP + (1 - share) * (height - 1))
        draw.text(at, f"{share * top:.3g}", _MUTED, _font(13), anchor="lm")
    return canvas


def _draw_verdict(draw: ImageDraw.ImageDraw, result: Result, top: int, width: int) -> None:
    colour = _VERDICT_COLOURS[result.verdict]
    draw.line((_LEFT, top + 4, width - _LEFT, top + 4), _RULE)
    draw.ellipse((_LEFT, top + 22, _LEFT + 12, top + 34), colour)
    draw.text((_LEFT + 21, top + 35), result.verdict.capitalize(), colour, _font(19), anchor="ls")
    scores = {"MWUR": result.mwur, "Confidence": result.confidence, "Error bound": result.error_bound}
    scores |= {"Error": result.error, "Error of DAS": result.das_error}
    figures = {name: f"{value:.3g}" for name, value in scores.items() if value is not None}
    left = _LEFT + 140.0
    for name, figure in {**figures, "Frame": str(result.frame_id)}.items():
        for text, fill, gap in ((name, _MUTED, 8), (figure, _TEXT, 30)):
            draw.text((left, top + 35), text, fill, _font(17), anchor="ls")
            left += _font(17).getlength(text) + gap
    reasons = textwrap.shorten(
        " ".join(reason.text for reason in result.reasons), width // 8, placeholder=" ..."
    )
    draw.text((_LEFT, top + 60), reasons, _MUTED, _font(15), anchor="ls")
