import pytest
import torch

from sonoedge.edge.acquisition import Acquisition
from sonoedge.edge.front_ends.spec import FrontEndSpec, TrainedAcquisition
from sonoedge.simulation.scenes import simulate_like


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def examples():
    acquisition = Acquisition(sampling_frequency_hz=20e6, center_frequency_hz=5e6, pitch_m=3e-4)
    return [simulate_like(acquisition, (256, 32), seed) for seed in range(3)]


@pytest.fixture(scope="session")
def iq(examples):
    """Its input is [2, 32, 32]."""
    trained = TrainedAcquisition(acquisition=examples[0].acquisition, samples=256, elements=32)
    return FrontEndSpec(kind="iq", image_shape=(32, 32), trained_on=trained)
