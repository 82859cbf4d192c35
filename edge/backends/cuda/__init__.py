"""The backends for NVIDIA GPUs: CUDA kernels, with TensorRT or PyTorch."""
