"""The table of docs/verdict.md: what each fault does to the error, and whether the verdict notices.

python benchmarks/faults.py test.h5 [--bundle B] [--settings FILE] [--frames N]
"""

from collections import Counter
from itertools import islice
from pathlib import Path

import click
import numpy as np
from tqdm import tqdm

from sonoedge.edge import Reconstructor, open_recording
from sonoedge.edge.audits.references import reference_of
from sonoedge.edge.readers import read_settings
from sonoedge.simulation import faults
from sonoedge.training.studies.report import table

HARMFUL_RISE = 1.2
CASES = [
    ("white noise only", faults.noise_only, (0,)),
    ("noise only, in the echoes' band", faults.noise_only, (1,)),
    ("noise {:g} dB under the echoes", faults.add_noise, (14, 12, 10, 6, 0)),
    ("{:.0%} of the elements dead", faults.dead_elements, (0.016, 0.03, 0.06, 0.25)),
    ("{:.2%} of the samples clipped", faults.clipping, (0.0005, 0.002, 0.01, 0.1)),
    ("centre frequency stated x {:g}", faults.misstated("center_frequency_hz"), (0.5, 0.7, 1.3, 1.5, 2)),
    ("sampling frequency stated x {:g}", faults.misstated("sampling_frequency_hz"), (0.5, 0.8, 1.25, 2)),
    ("pitch stated x {:g}", faults.misstated("pitch_m"), (1.03, 1.3)),
    ("sound speed stated x {:g}", faults.misstated("sound_speed_m_s"), (1.02,)),
    ("start time {:g} periods late", faults.late_start, (2, 20)),
    ("channels shuffled in groups of {:g}", faults.shuffled_channels, (2, 8, 256)),
]


@click.command()
@click.argument("scenes", type=Path)
@click.option("--bundle", type=Path)
@click.option("--settings", type=Path)
@click.option("--frames", default=100)
def main(scenes: Path, bundle: Path | None, settings: Path | None, frames: int) -> None:
    clean = list(islice(open_recording(scenes, settings=settings and read_settings(settings)), frames))
    with Reconstructor(bundle) as reconstructor:
        manifest = reconstructor.bundle.manifest
        healthy = [reconstructor.reconstruct(each.frame) for each in clean]
        references = [
            reference_of(each, manifest.front_end, manifest.lighting, result.z_m)
            for each, result in zip(clean, healthy, strict=True)
        ]

        def errors_of(results: list) -> np.ndarray:
            pairs = zip(references, results, strict=True)
            return np.array([reference.error_of(result.image) for reference, result in pairs], float)

        def run(fault: faults.Fault, strength: float) -> tuple[np.ndarray, list]:
            rng = np.random.default_rng(0)
            results = [reconstructor.reconstruct(fault(each.frame, strength, rng)) for each in clean]
            return errors_of(results), results

        baseline = errors_of(healthy)
        rows = []
        cases = [("none", lambda frame, *_: frame, 0)]
        cases += [
            (label.format(strength), fault, strength)
            for label, fault, strengths in CASES
            for strength in strengths
        ]
        for label, fault, strength in tqdm(cases, disable=None):
            errors, results = run(fault, strength)
            made, trusted = np.isfinite(errors), np.array([result.verdict == "trusted" for result in results])
            usual = Counter(result.reasons[0].code for result in results if result.reasons).most_common(1)
            rows.append(
                [
                    label,
                    f"{errors[made].mean() / baseline[made].mean() - 1:+.0%}" if made.any() else "",
                    f"{trusted.mean():.1%}",
                    f"{(trusted & (errors > HARMFUL_RISE * baseline)).mean():.1%}",
                    f"`{usual[0][0]}`" if usual else "",
                ]
            )
    print(table(("fault", "MAE", "trusted", "trusted and 20% worse", "usual reason"), rows))


if __name__ == "__main__":
    main()
