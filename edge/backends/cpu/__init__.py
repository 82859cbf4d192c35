"""The backend for CPUs: numba and ONNX Runtime."""
