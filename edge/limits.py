"""How large a frame may be. Files and messages share these, so any shot that can be read can be sent."""

from .errors import InputError

MAX_SAMPLES = 65_536
MAX_ELEMENTS = 2_048
MAX_ANGLES = 16_384
MAX_VALUES_PER_ANGLE = 2**25
MAX_VALUES_PER_FRAME = 2**28
MAX_SOURCE_CHARACTERS = 256


def check_frame_size(angles: int, samples: int, elements: int) -> None:
    is_within = 0 < samples <= MAX_SAMPLES and 0 < elements <= MAX_ELEMENTS and 0 < angles <= MAX_ANGLES
    if not is_within or samples * elements > MAX_VALUES_PER_ANGLE:
        raise InputError(
            f"a frame of {samples:,} samples x {elements:,} elements x {angles:,} angles is outside "
            f"the limits: up to {MAX_SAMPLES:,} samples, {MAX_ELEMENTS:,} elements, "
            f"{MAX_VALUES_PER_ANGLE:,} values an angle and {MAX_ANGLES:,} angles."
        )
