"""One front-end plan on the GPU: its tables, its buffers, and the kernels in their order."""

from functools import partial

import numpy as np
from jaxtyping import Shaped

from ...front_ends import features
from ...front_ends.levels import condition
from ...front_ends.plan import FrontEndPlan
from ...front_ends.resampling import Resampler
from .device import Device, DeviceArray


class CudaFrontEnd:
    """Fills `network_input` and `das` as `plan.run` does."""

    def __init__(
        self,
        device: Device,
        plan: FrontEndPlan,
        like: np.ndarray,
        network_input: DeviceArray,
        das: DeviceArray,
    ) -> None:
        self._device, self._steps = device, []
        self._like = like.shape, np.complex64 if np.iscomplexobj(like) else np.float32
        beamformer, (depth, width) = plan.beamformer, das.shape
        elements, paths = like.shape[1], len(beamformer.analytic.first)

        conditioned, self._conditioned = self._staged()
        raw, self._raw = self._staged() if plan.spec.kind == "rf" else (None, None)
        analytic = device.empty((elements, paths), np.complex64)
        self._resample(beamformer.analytic, conditioned, analytic, 2, 2 * paths, 1)
        if plan.trained_axis:
            _, parts, rows, _ = network_input.shape
            steps = (elements, 1, (parts - 1) * rows * elements)
            self._resample(plan.trained_axis, raw or conditioned, network_input, *steps)

        channels, levels = (network_input, features.LEVELS.stop) if plan.geometry is not None else (das, 1)
        columns, white = device.empty((2, width)), device.empty((1,))
        self._launch(
            "beamform",
            depth * width,
            *(analytic, paths, beamformer.element_x, elements, beamformer.column_x, beamformer.row_z),
            int(beamformer.rows_per_pixel),
            *map(float, (beamformer.sin_angle, beamformer.cos_angle, beamformer.first_path)),
            *(plan.windows, len(plan.windows), features.TRIANGLE, depth, width, channels),
            *((0, white, white) if plan.mixer is None else (1, plan.mixer, network_input)),
        )
        self._launch("column_levels", width, channels, depth, width, columns)
        self._launch("white_power", 1, columns, depth, width, white)
        scale = (white, float(plan.spec.dynamic_range_db))
        geometry_arguments = (white, 0) if plan.geometry is None else (plan.geometry, len(plan.geometry))
        self._launch(
            "log_levels", depth * width, channels, levels, depth * width, *scale, *geometry_arguments, das
        )
        if plan.mixer is not None:
            self._launch("scale_to_white", 2 * depth * width, network_input, 2 * depth * width, white)
        elif plan.spec.kind == "das":
            self._launch("copy_values", depth * width, das, depth * width, network_input)

    def _staged(self) -> tuple[DeviceArray, np.ndarray]:
        array = self._device.empty(*self._like)
        pinned = self._device.pinned(array)
        self._steps.append(partial(self._device.upload, array, pinned))
        return array, pinned

    def _launch(self, kernel: str, threads: int, *arguments: DeviceArray | np.ndarray | float) -> None:
        placed = [self._device.table(each) if isinstance(each, np.ndarray) else each for each in arguments]
        self._steps.append(partial(self._device.launch, kernel, threads, *placed))

    def _resample(self, resampler: Resampler, samples: DeviceArray, output: DeviceArray, *steps: int) -> None:
        (rows, taps), elements = resampler.taps.shape, samples.shape[1]
        source = (samples, int(samples.dtype.kind == "c"), elements)
        self._launch(
            "resample", rows * elements, *source, resampler.first, resampler.taps, rows, taps, output, *steps
        )

    def load(self, samples: Shaped[np.ndarray, "samples elements"]) -> None:
        self._conditioned[:] = condition(samples)
        if self._raw is not None:
            self._raw[:] = samples

    def enqueue(self) -> None:
        for step in self._steps:
            step()
