"""How far precision and masks move a bundle's results and verdicts, on scenes that it never saw."""

from pathlib import Path

import click
import numpy as np
from tqdm import tqdm

from sonoedge.edge import Bundle, Reconstructor
from sonoedge.edge.backends.interface import NetworkOutputs
from sonoedge.edge.bundle import NETWORK
from sonoedge.edge.graph.network import Graph
from sonoedge.export.frames import Case
from sonoedge.export.precisions import run_cases
from sonoedge.simulation.scenes import simulate_scene

FIRST_SEED = 0xBE7C_0000


@click.command(help=__doc__)
@click.option("--bundle", "path", type=click.Path(path_type=Path))
@click.option("--scenes", default=200)
def main(path: Path | None, scenes: int) -> None:
    bundle = Bundle.load(path)
    graph, manifest = Graph.from_onnx(bundle.read(NETWORK)), bundle.manifest
    frames = [
        simulate_scene("tissue", FIRST_SEED + index).frame for index in tqdm(range(scenes), disable=None)
    ]
    cases = [Case.of(frame, manifest.front_end) for frame in frames]
    ways = {precision: (manifest, precision) for precision in manifest.parity}
    ways["another seed"] = (manifest.model_copy(update={"seed": manifest.seed + 1}), "float32")
    print("| against float32 | MWUR, median | 99th percentile | worst | image MAE, worst | verdicts kept |")
    print("|---" * 6 + "|")
    with Reconstructor(bundle, backend="cpu", precision="float32") as reconstructor:
        exact = [reconstructor.reconstruct(frame) for frame in frames]
        for name, way in ways.items():
            waiting = iter(run_cases(graph, *way, cases))

            def run(*_: object, waiting=waiting) -> NetworkOutputs:  # noqa: ANN001
                return next(waiting)

            reconstructor.backend.run = run
            pairs = [
                (reconstructor.reconstruct(frame), wanted)
                for frame, wanted in zip(frames, exact, strict=True)
            ]
            mwur = np.percentile([abs(got.mwur / wanted.mwur - 1) for got, wanted in pairs], (50, 99, 100))
            image = max(np.abs(got.image - wanted.image).mean() for got, wanted in pairs)
            kept = sum(got.verdict == wanted.verdict for got, wanted in pairs)
            moved = " | ".join(f"{each:.2%}" for each in mwur)
            print(f"| {name} | {moved} | {image:.1g} | {kept} of {scenes} |")
    print(f"\n{sum(result.verdict == 'trusted' for result in exact)} of the {scenes} are trusted in float32.")


if __name__ == "__main__":
    main()
