"""A result file's reconstructions as a DICOM ultrasound cine, with square pixels that can be measured on."""

from collections import Counter
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.tag import Tag
from pydicom.valuerep import DSfloat

from ..errors import InputError
from ..outputs import whole
from ..result_file import ResultFile
from .pictures import grey

_LONGEST_SIDE = 512
_MAX_PIXEL_BYTES = 2**32 - 2
_CENTIMETRES = 3
# The standard wants these present even when unknown. A recording names no patient, so they stay empty.
_UNKNOWN = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "PatientOrientation", "Laterality"),
    *("StudyID", "AccessionNumber", "ReferringPhysicianName", "Manufacturer"),
)


def write_dicom(results: ResultFile, path: Path, frame_ms: float) -> None:
    """A cine has one geometry, so frames are placed on the smallest that holds them all."""
    x_m, z_m = results.column("x_m"), results.column("z_m")
    if np.isnan(x_m).all():
        raise InputError(f"every frame was rejected, so there is nothing to write to {path}.")
    corner_m = np.array([np.nanmin(x_m), np.nanmin(z_m)])
    span_m = np.array([np.nanmax(x_m), np.nanmax(z_m)]) - corner_m
    pixel_m = float(span_m.max()) / (_LONGEST_SIDE - 1)
    columns, rows = np.round(span_m / pixel_m).astype(int).tolist()
    size = (columns + 1, rows + 1)
    if len(results) * size[0] * size[1] > _MAX_PIXEL_BYTES:
        raise InputError(f"{len(results):,} frames are over the 4 GB that a DICOM cine holds. Replay fewer.")

    cine = _describe(results, frame_ms)
    _calibrate(cine, size, corner_m, pixel_m)
    with whole(path) as partial, TemporaryFile(dir=partial.parent) as pixels:
        for row in results:
            canvas, result = Image.new("L", size), row.result
            if result.x_m and result.z_m:
                extent_m = np.transpose([result.x_m, result.z_m])
                (left, top), (right, bottom) = np.round((extent_m - corner_m) / pixel_m).astype(int).tolist()
                canvas.paste(grey(result.image, (right - left + 1, bottom - top + 1)), (left, top))
            pixels.write(canvas.tobytes())
        pixels.write(bytes(pixels.tell() % 2))
        pixels.seek(0)
        cine.add_new("PixelData", "OB", pixels)
        cine.save_as(partial, enforce_file_format=True)


def _describe(results: ResultFile, frame_ms: float) -> Dataset:
    now = datetime.now()
    date, time = now.strftime("%Y%m%d"), now.strftime("%H%M%S")
    verdicts = ", ".join(
        f"{count} {verdict}" for verdict, count in Counter(results.column("verdict")).items()
    )
    cine = Dataset()
    cine.file_meta = FileMetaDataset()
    cine.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    tags = {
        **dict.fromkeys(_UNKNOWN, ""),
        **{f"{name}InstanceUID": uid.generate_uid(prefix=None) for name in ("Study", "Series", "SOP")},
        "SOPClassUID": uid.UltrasoundMultiFrameImageStorage,
        "SpecificCharacterSet": "ISO_IR 192",
        "Modality": "US",
        "ImageType": ["DERIVED", "SECONDARY"],
        "SeriesDescription": "Learned reconstruction; for research, not for diagnosis",
        "ImageComments": f"sonoedge, bundle {results[0].result.bundle}. Frames: {verdicts}.",
        "StudyDate": date,
        "StudyTime": time,
        "ContentDate": date,
        "ContentTime": time,
        "SeriesNumber": 1,
        "InstanceNumber": 1,
        "NumberOfFrames": len(results),
        "FrameTime": DSfloat(frame_ms, auto_format=True),
        "FrameIncrementPointer": Tag("FrameTime"),
        "PhotometricInterpretation": "MONOCHROME2",
        "SamplesPerPixel": 1,
        "BitsAllocated": 8,
        "BitsStored": 8,
        "HighBit": 7,
        "PixelRepresentation": 0,
    }
    for keyword, value in tags.items():
        setattr(cine, keyword, value)
    return cine


def _calibrate(cine: Dataset, size: tuple[int, int], corner_m: np.ndarray, pixel_m: float) -> None:
    """Ultrasound viewers measure by the region, general ones by PixelSpacing, so both are written."""
    cine.Columns, cine.Rows = size
    cine.PixelSpacing = [DSfloat(1e3 * pixel_m, auto_format=True)] * 2
    region = Dataset()
    region.RegionSpatialFormat = region.RegionDataType = 1  # Two-dimensional; tissue.
    region.RegionFlags = 0
    region.RegionLocationMinX0 = region.RegionLocationMinY0 = 0
    region.RegionLocationMaxX1, region.RegionLocationMaxY1 = size[0] - 1, size[1] - 1
    region.PhysicalUnitsXDirection = region.PhysicalUnitsYDirection = _CENTIMETRES
    region.PhysicalDeltaX = region.PhysicalDeltaY = 1e2 * pixel_m
    region.ReferencePixelX0 = region.ReferencePixelY0 = 0
    region.ReferencePixelPhysicalValueX, region.ReferencePixelPhysicalValueY = (1e2 * corner_m).tolist()
    cine.SequenceOfUltrasoundRegions = [region]
