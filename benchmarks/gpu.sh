#!/bin/bash
# Every GPU test and every GPU row of docs/performance.md, within a limit of 8 minutes.
# Needs: pip install ".[test,tensorrt]" mach-beamform, with a CUDA build of PyTorch.
# Engines are cached, so a run that the limit cuts short gets further the next time.
cd "$(dirname "$0")/.." || exit
backend=${1:-tensorrt}
status=0

step() {
    echo "== $*"
    timeout $((SECONDS < 479 ? 480 - SECONDS : 1)) "$@" || { echo "== failed or ran out of time: $*"; status=1; }
}

step python -m pytest -q -m gpu tests/edge/backends
step python -m sonoedge.cli bench --backend "$backend" --frames 2000 --seconds 1
step python benchmarks/peers.py --backend "$backend" --seconds 0.5
exit $status
