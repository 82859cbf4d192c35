"""Does SURE follow the true error of a learned recovery? On simulated scenes and the user's recordings."""

import hashlib
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import islice, product
from pathlib import Path

import numpy as np
import torch

from ....edge.acquisition import Frame
from ....edge.errors import FrameRejected, InputError
from ....edge.front_ends.plan import plan_front_end
from ....edge.front_ends.spec import IMAGE_SHAPE, FrontEndSpec
from ....edge.progress import Progress
from ....edge.readers import Recording
from ....simulation.scenes import tissue_scene
from ...kept import kept
from ...undersampling import Network, Operator, full_image
from ..report import Report
from .autoencoder import Autoencoder, train_autoencoder
from .report import Case, Outcome, add_findings
from .sampling_operators import ElementSampling, FourierSampling
from .trials import Maps, Trials, run_trial, stacked

_RATES = (2, 4, 8)
# With no MRI data at hand, Fourier sampling takes the magnitude of the ultrasound image.
_OPERATORS: dict[str, Callable[[ElementSampling], Operator]] = {
    "Fourier": lambda elements: FourierSampling(full_image(elements).abs()),
    "elements": lambda elements: elements,
}
_TRAINING_SCENES, _STEPS, _TEST_SCENES, _TRIALS_PER_RECORDING = 640, 12_000, 400, 160
_FRAMES_PER_RECORDING = 8
_PATCH = 64
_TRAINING_SEED, _TEST_SEED, _MASK_SEED = 71, 72, 73
_SMALLEST_TELLING_SCALE = 0.1


def run(scale: float, out: Path, recordings: Sequence[Recording]) -> None:
    """Write `out`/report.md, going on from the networks and trials that `out` holds."""
    scenes, steps, tests, repeats = (
        max(2, math.ceil(scale * count))
        for count in (_TRAINING_SCENES, _STEPS, _TEST_SCENES, _TRIALS_PER_RECORDING)
    )
    # Read first, so that a bad recording fails before the training.
    recorded = [_usable_frames(recording) for recording in recordings]
    work = out / f"kept-{scenes}-{steps}"
    networks = _networks(work, scenes, steps)
    outcomes = _outcomes("simulated", work / "simulated", tests, partial(_scene, _TEST_SEED), networks)
    for number, frames in enumerate(recorded, 1):
        folder, frame_of = (
            work / _fingerprint(frames),
            lambda index, frames=frames: frames[index % len(frames)],
        )
        outcomes += _outcomes(f"recording {number}", folder, repeats, frame_of, networks)

    kind = "a smoke run, whose figures say nothing" if scale < _SMALLEST_TELLING_SCALE else "a reduced run"
    report = Report(
        out,
        "SURE against the true error",
        f"**Scale {scale:g}: {'the full run' if scale == 1 else kind}**. Each autoencoder trained for "
        f"{steps} steps on patches of {scenes} simulated scenes, and was tested on {tests} others. The "
        "method is the poster's; its MRI data is not at hand, so no scale reproduces its results.",
    )
    for number, (recording, frames) in enumerate(zip(recordings, recorded, strict=True), 1):
        name = " ".join(recording.path.name.replace("`", "'").split())
        report.text(
            f"Recording {number} is `{name}`: {repeats} masks over its first {min(len(frames), repeats)} "
            "frames, with the full aperture as the truth."
        )
    add_findings(report, outcomes)
    report.write()


def _usable_frames(recording: Recording) -> list[Frame]:
    frames = []
    for frame in (recorded.frame for recorded in islice(recording, _FRAMES_PER_RECORDING)):
        samples, name = frame.samples, f"Frame {frame.frame_id} of {recording.path}"
        if not np.isfinite(samples).all():
            raise InputError(f"{name} holds NaN or infinity, so it cannot be the truth. Leave it out.")
        try:
            plan = plan_front_end(
                FrontEndSpec(kind="focused"), frame.acquisition, samples.shape, np.iscomplexobj(samples)
            )
        except FrameRejected as error:
            raise InputError(f"{name}: {error}") from None
        if not plan.run(samples).das.std():
            raise InputError(f"{name} is blank, so it cannot be the truth. Leave it out.")
        frames.append(frame)
    if not frames:
        raise InputError(f"{recording.path} holds no frames.")
    return frames


def _fingerprint(frames: Sequence[Frame]) -> str:
    digest = hashlib.sha256()
    for frame in frames:
        digest.update(frame.acquisition.model_dump_json().encode() + frame.samples.tobytes())
    return digest.hexdigest()[:16]


def _scene(seed: int, index: int) -> Frame:
    rng = np.random.default_rng((seed, index))
    return tissue_scene(rng).record(rng).frame


def _networks(work: Path, scenes: int, steps: int) -> dict[Case, Network]:
    @cache
    def patches() -> list[ElementSampling]:
        corners = np.random.default_rng(_TRAINING_SEED).integers(
            np.subtract(IMAGE_SHAPE, _PATCH - 1), size=(scenes, 2)
        )
        return [
            ElementSampling.of(_scene(_TRAINING_SEED, index), np.s_[top : top + _PATCH, left : left + _PATCH])
            for index, (top, left) in enumerate(Progress(corners, "simulating", disable=None))
        ]

    def weights(case: Case) -> dict[str, np.ndarray]:
        trained = train_autoencoder(list(map(_OPERATORS[case.operator], patches())), case.rate, steps)
        return {name: values.numpy() for name, values in trained.state_dict().items()}

    networks: dict[Case, Network] = {}
    for case in map(Case._make, product(_OPERATORS, _RATES)):
        stored = kept(work / f"{case.operator}-{case.rate}x.npz", partial(weights, case))
        network = Autoencoder()
        network.load_state_dict({name: torch.from_numpy(values) for name, values in stored.items()})
        networks[case] = network.eval().guess
    patches.cache_clear()
    return networks


def _outcomes(
    data: str, folder: Path, count: int, frame_of: Callable[[int], Frame], networks: dict[Case, Network]
) -> list[Outcome]:
    """`count` trials of every case. Only the first one's maps are kept."""

    def try_every_case(index: int) -> dict[str, np.ndarray]:
        elements, rng = ElementSampling.of(frame_of(index)), np.random.default_rng((_MASK_SEED, index))
        results = [
            run_trial(_OPERATORS[case.operator](elements), case.rate, network, rng)
            for case, network in networks.items()
        ]
        trials, maps = zip(*results, strict=True)
        arrays = stacked(trials)._asdict()
        if index == 0:
            arrays |= {
                f"{name}_map": np.stack([getattr(each, name) for each in maps]) for name in Maps._fields
            }
        return arrays

    stored = [
        kept(folder / f"{index}.npz", partial(try_every_case, index))
        for index in Progress(range(count), data, disable=None)
    ]
    return [
        Outcome(
            data,
            case,
            stacked([Trials(*(arrays[name][place] for name in Trials._fields)) for arrays in stored]),
            Maps(*(stored[0][f"{name}_map"][place] for name in Maps._fields)),
        )
        for place, case in enumerate(networks)
    ]
