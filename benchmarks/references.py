"""The figures of docs/references.md, on our own simulator.

python benchmarks/references.py level | span | sweeps
"""

from collections.abc import Sequence
from dataclasses import replace

import click
import numpy as np

from sonoedge.edge import Frame, Reconstructor
from sonoedge.edge.audits.conformal import FEWEST_SCENES, Observation, fit_source
from sonoedge.edge.audits.scenes import Scenes, signature
from sonoedge.edge.calibration import conditions
from sonoedge.edge.front_ends.reference import compound
from sonoedge.simulation.acoustics import Scatterers
from sonoedge.simulation.scenes import (
    COMPOUND_ANGLES_RAD,
    THESIS_ACQUISITION,
    THESIS_SHAPE,
    cyst_scene,
    region_of,
)
from sonoedge.simulation.tissue import Blob, even_tissue
from sonoedge.training.studies.report import table

FIVE_STEPS = np.linspace(-1, 1, 5)


@click.group()
def main() -> None:
    pass


@main.command()
def level() -> None:
    """Even tissue against one angle's picture, in 32 blocks."""
    levels: dict[str, list[np.ndarray]] = {}
    for seed in range(4):
        rng = np.random.default_rng(seed)
        tissue = even_tissue(rng, region_of(THESIS_ACQUISITION, THESIS_SHAPE), ())
        scene = replace(cyst_scene(rng, THESIS_ACQUISITION, THESIS_SHAPE), phantom=tissue)
        angles = scene.record_angles(rng, COMPOUND_ANGLES_RAD)
        images = {
            "plain mean, 16 degrees": compound(angles, lighting="plain"),
            "16 degrees": compound(angles),
            "8 degrees": compound(angles[5:16]),
        }
        for name, image in images.items():
            difference_db = 60 * (image - compound(angles[10:11]))[8:]
            levels.setdefault(name, []).append(difference_db.reshape(4, 62, 8, 16).mean(axis=(1, 3)))
    means = {name: np.mean(each, axis=0) for name, each in levels.items()}
    means["16 against 8 degrees"] = means["16 degrees"] - means["8 degrees"]
    rows = [[name, f"{each.min():+.1f}", f"{each.max():+.1f}"] for name, each in means.items()]
    print(table(("compound", "darkest, dB", "brightest, dB"), rows))


@main.command()
def span() -> None:
    """A reference must find the wide compound a better picture than plain DAS."""
    spans_deg, errors = (1.5, 4, 6, 7, 8, 12), []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        scene = cyst_scene(rng, THESIS_ACQUISITION, (600, 64))
        wide = scene.record_angles(rng, COMPOUND_ANGLES_RAD)
        judged = np.array([compound(wide), compound(wide[10:11])])
        narrow = [compound(scene.record_angles(rng, np.radians(each * FIVE_STEPS))) for each in spans_deg]
        errors.append([np.abs(judged - each).mean(axis=(1, 2)) for each in narrow])
    rows = [
        [f"{degrees:g}", f"{np.std(degrees * FIVE_STEPS):.1f}", f"{wide:.3f}", f"{das:.3f}"]
        for degrees, (wide, das) in zip(spans_deg, np.mean(errors, axis=0), strict=True)
    ]
    print(table(("five angles to", "their spread", "MAE of the wide compound", "MAE of DAS"), rows))


@main.command()
@click.option("--count", default=12, help="Sweeps. Each calibrates in turn, and all the others test it.")
def sweeps(count: int) -> None:
    """Coverage, when the fewest scenes allowed all come from one slide of the probe."""
    with Reconstructor() as reconstructor:
        observed = [_sweep(reconstructor, seed) for seed in range(count)]
    covered = []
    for own in observed:
        error = fit_source(own, tolerance=1).error
        others = [each for other in observed if other is not own for each in other]
        covered.append(np.mean([each.mae <= error.bound(each.conditions) for each in others]))
    frames = np.mean(list(map(len, observed)))
    print(f"{FEWEST_SCENES} scenes took {frames:.0f} frames, a twelfth of the probe's width apart.")
    print(f"Coverage: {np.mean(covered):.1%} on average, from {min(covered):.1%} to {max(covered):.1%}.")


def _sweep(reconstructor: Reconstructor, seed: int) -> Sequence[Observation]:
    rng, shape = np.random.default_rng(seed), (400, 48)
    scene, region = cyst_scene(rng, THESIS_ACQUISITION, shape), region_of(THESIS_ACQUISITION, shape)
    width_m = 2 * region.half_width_m
    strip = replace(region, half_width_m=8 * width_m)
    cysts = tuple(Blob(*strip.place(rng, 2e-3), rng.uniform(1e-3, 3e-3)) for _ in range(16))
    tissue = even_tissue(rng, strip, cysts).scatterers
    scenes, observations = Scenes(), []
    for center_m in np.arange(-7 * width_m, 7 * width_m, width_m / 12):
        near = np.abs(tissue.x_m - center_m) < 0.7 * width_m
        seen = Scatterers(tissue.x_m[near] - center_m, tissue.z_m[near], tissue.amplitude[near])
        moved = replace(scene, phantom=replace(scene.phantom, scatterers=seen))
        angles: Sequence[Frame] = moved.record_angles(rng, np.radians(12 * FIVE_STEPS))
        result, reference = reconstructor.reconstruct(angles[2]), compound(angles)
        if (number := scenes.number(signature(reference))) == FEWEST_SCENES:
            break
        observations.append(Observation.of(number, conditions(angles[2], result), result, reference, 64))
    return observations


if __name__ == "__main__":
    main()
