import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
import torch
from click.testing import CliRunner

from sonoedge.cli.main import sonoedge

PATIENCE_S = 300


@pytest.fixture(scope="session")
def run():
    """The command, in this process. Gives what it printed; our errors are raised."""

    def invoke(*arguments):
        result = CliRunner().invoke(sonoedge, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return invoke


@pytest.fixture(scope="session")
def rows_of():
    """The rows of the Markdown tables in a text, as {heading: cell}."""

    def parse(text):
        rows, header = [], None
        for line in text.splitlines():
            cells = [cell.strip() for cell in line.strip("|").split("|")]
            if not line.startswith("|"):
                header = None
            elif header is None:
                header = cells
            elif "---" not in cells[0]:
                rows.append(dict(zip(header, cells, strict=True)))
        return rows

    return parse


@pytest.fixture
def spawn():
    """Starts the command as a process that ends with the test, and waits for `until` to hold."""
    with ExitStack() as stack:

        def start(*arguments, until=lambda: True, **options):
            process = subprocess.Popen(
                [sys.executable, "-m", "sonoedge.cli", *map(str, arguments)], **options
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            deadline = time.monotonic() + PATIENCE_S
            while not until():
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.005)
            return process

        yield start


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """Sums depend on the number of threads, and these tests compare runs bit for bit."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
