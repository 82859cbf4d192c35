from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..options import check_outputs, overwrite_option, recording_options, target_options

if TYPE_CHECKING:
    from ...edge.acquisition import RecordedFrame
    from ...edge.audits.references import Reference
    from ...edge.readers import Recording


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--preview",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the first frame's DAS and reference as a PNG.",
)
@overwrite_option
@target_options
@recording_options
def command(
    file: Path,
    preview: Path | None,
    overwrite: bool,
    targets: str | None,
    target_masks: str | None,
    open_file: Callable[..., "Recording"],
) -> None:
    """Print what is understood of a recording, or of a folder of them."""
    check_outputs([preview], overwrite=overwrite, inputs=[file])
    with open_file(file, targets=targets, target_masks=target_masks) as recording:
        check_outputs([preview], overwrite=overwrite, inputs=[*recording.paths])
        has_angles = any(each.angles > 1 for each in recording.files)
        first = next(each for each in recording if each.angles or not has_angles)
        facts = _facts(recording, first)
    compound = _judge(first) if first.angles else None
    for name, text in facts + (_findings(compound) if compound else []):
        click.echo(f"{name:<27}{text}")
    if preview:
        _save_preview(first, compound, preview)
        click.echo(f"{'preview':<27}{preview}")


def _judge(recorded: "RecordedFrame") -> "Reference":
    from ...edge.audits.references import judged_compound
    from ...edge.front_ends.beamforming import image_depth_m
    from ...edge.front_ends.spec import FrontEndSpec

    z_m = image_depth_m(recorded.frame.acquisition, len(recorded.frame.samples))
    return judged_compound(recorded.angles, FrontEndSpec(kind="focused"), "even", z_m)


def _findings(compound: "Reference") -> list[tuple[str, str]]:
    findings = []
    if compound.angle_coherence is not None:
        findings.append(("angle coherence", f"{compound.angle_coherence:.2f}"))
    if compound.focusing_sound_speed_m_s is not None:
        findings.append(("best focus", f"at {compound.focusing_sound_speed_m_s:.0f} m/s"))
    unusable = [("compound", f"no reference, {reason.code}: {reason.text}") for reason in compound.reasons]
    return findings + (unusable or [("compound", "usable as the reference")])


def _facts(recording: "Recording", first: "RecordedFrame") -> list[tuple[str, str]]:
    file, frame = recording.files[0], first.frame
    kind = "IQ" if file.is_complex else "RF"
    near_m, far_m = frame.acquisition.depth_m or frame.acquisition.recorded_depth_m(file.samples)
    truths = {
        "targets": first.target,
        "masks": first.target_mask,
    }
    facts = [
        ("file", str(file.path)),
        ("format", file.format),
        ("frames", str(len(recording))),
        (
            "angles",
            f"{len(first.angles) or 1}"
            + (f", of which {frame.acquisition.angle_rad:.4g} rad is reconstructed" if first.angles else ""),
        ),
        ("channel data", f"{file.samples} samples x {file.elements} elements, {kind}, {frame.samples.dtype}"),
        ("depths", f"{1e3 * near_m:.1f} to {1e3 * far_m:.1f} mm"),
        ("source", frame.source or "none; name the scanner with --source"),
        ("given truths", ", ".join(name for name, value in truths.items() if value is not None) or "none"),
    ]
    if len(recording.files) > 1:
        differing = sum(
            other.settings != file.settings or other.samples != file.samples for other in recording.files
        )
        facts[0] = (
            "files",
            f"{len(recording.files)}; {file.path.name} is shown, and {differing} differ from it",
        )
    return facts + [(name, f"{setting!s:<13} ({setting.origin})") for name, setting in file.settings.items()]


def _save_preview(recorded: "RecordedFrame", judged: "Reference | None", path: Path) -> None:
    from ...edge.display.pictures import TITLES, bmode_panel, in_a_row
    from ...edge.front_ends.reference import compound, das_image
    from ...edge.outputs import whole

    das, x_m, z_m = das_image(recorded.frame)
    images = {TITLES["das"]: das}
    if judged and judged.image is not None:
        images[f"Reference, {len(recorded.angles)} angles"] = judged.image
    elif judged and judged.angle_coherence is not None:
        images[f"{len(recorded.angles)} angles: no reference"] = compound(recorded.angles)
    if recorded.target is not None:
        images["Target"] = recorded.target
    sheet = in_a_row([bmode_panel(image, x_m, z_m, title) for title, image in images.items()])
    with whole(path) as partial:
        sheet.save(partial, "PNG")
