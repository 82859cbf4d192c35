"""Progress bars."""

import threading

from tqdm import tqdm


class Progress(tqdm):
    """tqdm's own lock spans processes, which starts a helper process that outlives a killed command."""

    _lock = threading.RLock()
