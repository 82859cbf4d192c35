"""ONNX Runtime sessions, with the settings that all of ours share."""

import onnxruntime

from ...errors import InputError
from ...graph.network import Graph

# For a program that imported ONNX Runtime before us, when it is too late for ORT_DISABLE_TELEMETRY.
onnxruntime.disable_telemetry_events()


def session(graph: Graph | bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Failures are raised, and need not be printed too.
    # An idle thread that spins would take its core from the next stage.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    content = graph.to_onnx() if isinstance(graph, Graph) else graph
    try:
        return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no other base.
        cause = " ".join(str(error).split(" : ", 3)[-1].split()).rstrip(".")
        raise InputError(f"the cpu backend cannot run this network: {cause}.") from error
