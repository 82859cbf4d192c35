"""Real engines from TensorRT-RTX, which builds without a GPU. None is run here."""

import re
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import onnxruntime
import pytest

from sonoedge.edge.backends.cuda import tensorrt_engine
from sonoedge.edge.backends.cuda.tensorrt_engine import TensorRtEngine, build_engine
from sonoedge.edge.bundle import NETWORK, Bundle
from sonoedge.edge.errors import InputError
from sonoedge.edge.graph.network import INPUT, Graph
from sonoedge.edge.graph.precision import gpu_graph
from sonoedge.edge.masks import draw_masks

trt = pytest.importorskip("tensorrt_rtx")


@pytest.fixture(autouse=True)
def only_rtx(monkeypatch):
    monkeypatch.setattr(tensorrt_engine, "tensorrt_module", lambda: "tensorrt_rtx")
    tensorrt_engine._library.cache_clear()
    yield
    tensorrt_engine._library.cache_clear()


def graph_for(bundle, precision):
    return gpu_graph(Graph.from_onnx(bundle.read(NETWORK)), bundle.manifest, precision)


def test_the_shipped_graph_builds_in_half_precision():
    shipped = Bundle.load()
    half, single = (build_engine(graph_for(shipped, each).to_onnx()) for each in ("float16", "float32"))
    weights = len(shipped.read(NETWORK))
    assert len(half) > weights / 2 and len(single) - len(half) > weights / 3


def test_the_int8_graph_builds_and_is_near_float32(bundle):
    if "int8" not in bundle.manifest.parity:
        pytest.skip("this CPU cannot export INT8")
    marked, exact = graph_for(bundle, "int8"), graph_for(bundle, "float32")
    assert sum(node.op == "QuantizeLinear" for node in marked.nodes) == 2 * 2 * 8
    assert build_engine(marked.to_onnx())
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    feeds = draw_masks(bundle.manifest.dropouts, bundle.manifest.passes, 0)
    feeds[INPUT] = np.random.default_rng(0).uniform(0, 0.5, exact.shapes[INPUT]).astype(np.float32)
    got, wanted = (
        onnxruntime.InferenceSession(each.to_onnx(), options).run(None, feeds) for each in (marked, exact)
    )
    assert 0 < np.abs(got[0] - wanted[0]).mean() < 0.003


def test_an_operator_that_tensorrt_lacks_is_named():
    graph = Graph()
    graph.outputs = [graph.add("Det", graph.add_input(INPUT, (1, 3, 3)), shape=(1,))]
    with pytest.raises(InputError, match="Det"):
        build_engine(graph.to_onnx())


def like(kind, **methods):
    """A stand-in for what needs a GPU. Each call must fit a signature of the real class."""

    def checked(name, method):
        signatures = re.findall(rf"{name}\(self: [\w.]+(?:, )?(.*)\) ->", getattr(kind, name).__doc__)
        kinds = {str: "str", int: "Int", bytes: "Buffer"}

        def fits(signature, arguments):
            needed = [each for each in signature.split(", ") if each and "=" not in each]
            pairs = zip(arguments, needed, strict=False)
            return len(needed) == len(arguments) and all(kinds[type(given)] in each for given, each in pairs)

        def call(*arguments):
            assert any(fits(signature, arguments) for signature in signatures), (name, signatures)
            return method(*arguments)

        return call

    assert all(hasattr(kind, name) for name in methods)
    return SimpleNamespace(
        **{name: checked(name, each) if callable(each) else each for name, each in methods.items()}
    )


@pytest.fixture
def loader(monkeypatch):
    """Opens a one-layer engine. The build is real; loading and running, which need a GPU, are not."""
    state = SimpleNamespace(loaded=[], refusals=0, addresses={}, streams=[], builds=Mock(wraps=build_engine))
    context = like(
        trt.IExecutionContext,
        set_tensor_address=lambda name, address: state.addresses.update({name: address}) or True,
        execute_async_v3=lambda stream: state.streams.append(stream) or len(state.streams) == 1,
    )
    engine = like(
        trt.ICudaEngine,
        num_io_tensors=2,
        get_tensor_name=[INPUT, "output"].__getitem__,
        create_execution_context=lambda: context,
    )

    def deserialize(plan):
        state.loaded.append(plan)
        state.refusals -= 1
        return None if state.refusals >= 0 else engine

    runtime = like(trt.Runtime, deserialize_cuda_engine=deserialize)
    monkeypatch.setattr(trt, "Runtime", lambda logger: runtime)
    monkeypatch.setattr(tensorrt_engine, "build_engine", state.builds)

    def load(op="Relu", gpu="Orin"):
        graph = Graph(outputs=["output"])
        graph.add(op, graph.add_input(INPUT, (1, 4)), output="output")
        buffers = {INPUT: SimpleNamespace(address=256), "output": SimpleNamespace(address=512)}
        return TensorRtEngine(graph, SimpleNamespace(name=gpu, capability=(8, 7), stream_handle=3), buffers)

    state.load = load
    return state


def test_calls_fit_the_real_bindings_and_a_failed_enqueue_is_raised(loader):
    engine = loader.load()
    engine.enqueue()
    assert loader.addresses == {INPUT: 256, "output": 512} and loader.streams == [3]
    with pytest.raises(RuntimeError, match="enqueue"):
        engine.enqueue()


def test_engines_are_cached_by_graph_gpu_and_version(loader, monkeypatch):
    loader.load(), loader.load()
    assert loader.builds.call_count == 1 and loader.loaded[0] == loader.loaded[1]
    loader.load(op="Sigmoid"), loader.load(gpu="Thor")
    monkeypatch.setattr(trt, "__version__", "99")
    loader.load()
    assert loader.builds.call_count == 4


def test_a_corrupt_or_stale_engine_is_rebuilt(loader):
    path = loader.load().path
    path.write_bytes(path.read_bytes()[:-1])
    loader.load()
    assert (
        loader.builds.call_count == 2 and len(loader.loaded) == 2
    )  # The damaged one never reached TensorRT.
    loader.refusals = 1
    loader.load(), loader.load()
    assert loader.builds.call_count == 3


def test_a_cache_that_cannot_be_written_only_costs_time(loader, tmp_path, caplog):
    (tmp_path / "cache").write_text("not a folder")
    loader.load().enqueue()
    assert "built again at each start" in caplog.text
