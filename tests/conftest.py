from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def recordings():
    """The folder of public recordings beside the checkout; docs/development.md says where they come from."""
    folder = Path(__file__).parents[2] / "shared" / "recordings"
    if not folder.is_dir():
        pytest.skip("the public recordings are not beside this checkout")
    return folder
