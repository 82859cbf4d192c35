import json
import shutil

import pytest

from sonoedge.edge.bundle import CALIBRATION, KNOWN_FRAMES, MANIFEST, NETWORK, SHIPPED, Bundle, Spread
from sonoedge.edge.calibration import Calibration, ErrorModel, SourceCalibration
from sonoedge.edge.errors import InputError


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle.path, tmp_path / "my bündle")


@pytest.fixture
def calibration(bundle):
    error = ErrorModel(
        typical_mwur=0.01,
        intercept=-3,
        slopes=(1, 0),
        bound_residual=0.1,
        residuals=(0,),
        residual_levels=(1,),
    )
    numbers = {"scenes": 20, "frames": 20, "tolerance": 0.1, "interval_offset": 0, "interval_slope": 1}
    lab = SourceCalibration(error=error, largest_mwur=1, ranges={}, **numbers)
    return Calibration(fingerprint=bundle.fingerprint, lighting="even", sources={"lab": lab})


def edit_manifest(folder, **fields):
    (folder / MANIFEST).write_text(json.dumps(json.loads((folder / MANIFEST).read_text()) | fields))


@pytest.mark.parametrize("name", [MANIFEST, NETWORK, KNOWN_FRAMES, CALIBRATION])
@pytest.mark.parametrize("damage", ["truncated", "missing"])
def test_a_damaged_file_is_named(copy, calibration, name, damage):
    Bundle.load(copy).save_calibration(calibration, copy)
    file = copy / name
    file.write_bytes(file.read_bytes()[:-20]) if damage == "truncated" else file.unlink()
    with pytest.raises(InputError, match=name):
        Bundle.load(copy)


def test_another_version_is_refused(copy):
    edit_manifest(copy, version=3)
    with pytest.raises(InputError, match="version 3"):
        Bundle.load(copy)


def test_a_calibration_is_saved_and_changes_the_name_but_not_the_fingerprint(bundle, calibration, tmp_path):
    saved = bundle.save_calibration(calibration, tmp_path / "calibrated")
    assert saved.calibration == calibration
    assert saved.fingerprint == bundle.fingerprint and saved.name != bundle.name
    assert Bundle.load(bundle.path).calibration is None


def test_a_calibration_of_another_network_is_refused(copy, calibration):
    with pytest.raises(InputError, match="other weights"):
        Bundle.load(copy).save_calibration(calibration.model_copy(update={"fingerprint": "other"}), copy)
    Bundle.load(copy).save_calibration(calibration, copy)
    edit_manifest(copy, spread={"kind": "variance"})
    with pytest.raises(InputError, match="other weights"):
        Bundle.load(copy)


def test_the_fingerprint_holds_what_a_calibration_depends_on(bundle):
    manifest = bundle.manifest

    def fingerprint(**fields):
        return Bundle(bundle.path, manifest.model_copy(update={"keeps_seed": False, **fields})).fingerprint

    assert fingerprint() == fingerprint(name="other", seed=5, parity={}, int8_ranges={})
    different = [
        fingerprint(),
        fingerprint(passes=11),
        fingerprint(spread=Spread(ddof=1)),
        fingerprint(files={NETWORK: "0"}),
        fingerprint(dropouts=tuple(each.model_copy(update={"rate": 0.4}) for each in manifest.dropouts)),
        fingerprint(front_end=manifest.front_end.model_copy(update={"dynamic_range_db": 50.0})),
        fingerprint(keeps_seed=True, seed=1),
        fingerprint(keeps_seed=True, seed=2),
    ]
    assert len(set(different)) == len(different)


def test_a_folder_with_other_files_is_never_replaced(copy, calibration):
    (copy / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="no part of a bundle"):
        Bundle.load(copy).save_calibration(calibration, copy)
    assert (copy / "notes.txt").read_text() == "mine"


def test_the_shipped_files_are_small():
    assert sum(file.stat().st_size for file in SHIPPED.parent.rglob("*") if file.is_file()) < 12e6
