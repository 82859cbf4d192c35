import os
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest

# Tests run side by side, and threads that spin while they wait would slow them several times over.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def own_state(tmp_path_factory, monkeypatch):
    """A daemon keeps what its audits show, and must not find another test's, or the user's."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture(scope="session")
def recordings():
    """The folder of public recordings beside the checkout; docs/development.md says where they come from."""
    folder = Path(__file__).parents[2] / "shared" / "recordings"
    if not folder.is_dir():
        pytest.skip("the public recordings are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def audited_scenes():
    """The five angles of each of 60 scenes, from the source "new"."""
    from sonoedge.simulation.scanner import simulated_audits

    return list(islice(simulated_audits("new", seed=1), 60))


@pytest.fixture(scope="session")
def restated():
    """Angles whose header states a setting otherwise: `restated(angles, pitch_m=lambda true: ...)`."""

    def restate(angles, **changes):
        def settings(frame):
            return {name: change(getattr(frame.acquisition, name)) for name, change in changes.items()}

        return [
            replace(each, acquisition=each.acquisition.model_copy(update=settings(each))) for each in angles
        ]

    return restate
