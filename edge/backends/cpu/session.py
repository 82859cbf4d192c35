"""ONNX Runtime sessions, with the settings that all of ours share."""

import onnxruntime

from ...graph.network import Graph

# For a program that imported ONNX Runtime before us, when it is too late for ORT_DISABLE_TELEMETRY.
onnxruntime.disable_telemetry_events()


def session(graph: Graph, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Failures are raised, and need not be printed too.
    # An idle thread that spins would take its core from the next stage.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph.to_onnx(), options, providers=["CPUExecutionProvider"])
