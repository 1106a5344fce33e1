"""ONNX Runtime's interface, on the CPU."""

import json
import queue
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_same
from megenginelite.onnxruntime.capi import onnxruntime_pybind11_state as errors

from megenginelite import onnxruntime as ort

X = np.float32([[1, 2], [3, 4]])


def test_a_session_describes_its_model(model):
    for source in (model("divide"), str(model("divide")), model("divide").read_bytes()):
        session = ort.InferenceSession(source)
        assert [(x.name, x.type, x.shape) for x in session.get_inputs()][1] == ("y", "tensor(float)", ["batch", 2])
        assert [y.type for y in session.get_outputs()] == ["tensor(float)", "tensor(float16)"]
        meta = session.get_modelmeta()
        assert (meta.producer_name, meta.graph_name, meta.version) == ("tests", "divide", 3)
        assert meta.custom_metadata_map == {"labels": "α\nβ"}
        assert session.get_providers() == ort.get_available_providers() == ["CPUExecutionProvider"]


def test_results_are_the_callers_own(model):
    session = ort.InferenceSession(model("divide"))
    half, quotient, again = session.run(["half", "quotient", "half"], {"x": X, "y": X})
    later = session.run(None, {"y": X, "x": 3 * X})
    del session
    assert (half.dtype, quotient.dtype, quotient.flags.writeable) == (np.float16, np.float32, True)
    assert [result.sum() for result in (half, quotient, again, *later)] == [4, 4, 4, 12, 12]


class OnlyDlpack:
    def __dlpack__(self, **options):
        return X.__dlpack__(**options)

    def __dlpack_device__(self):
        return X.__dlpack_device__()


def test_inputs_come_in_every_form(model):
    session = ort.InferenceSession(model("offset"))
    misaligned = np.frombuffer(b"\0" + X.tobytes(), "f4", offset=1).reshape(2, 2)
    forms = [X.tolist(), np.asfortranarray(X), X.astype(">f4"), misaligned, memoryview(X), OnlyDlpack()]
    for x in [*forms, ort.OrtValue.ortvalue_from_numpy(X)]:
        for offset in (1, np.float32(1), np.array(1, "f4")):
            assert_same(session.run(None, {"x": x, "offset": offset})[0], X + 1)
    assert session.run([], {"x": X[:0], "offset": 1})[0].shape == (0, 2)


def test_mistakes_raise_what_onnx_runtime_raises(model, tmp_path):
    session = ort.InferenceSession(model("divide"))
    for exception, cause, names, feed in [
        (ValueError, r"\['y'\]\) are missing", None, {"x": X}),
        (errors.InvalidArgument, "'z'", None, {"x": X, "y": X, "z": X}),
        (errors.InvalidArgument, "'z'", ["z"], {"x": X, "y": X}),
        (errors.InvalidArgument, "f64", None, {"x": X, "y": X.astype("f8")}),
        (errors.InvalidArgument, r"\[4\]", None, {"x": X, "y": X.ravel()}),
        (errors.InvalidArgument, "'y'", None, {"x": X, "y": None}),
        (errors.InvalidArgument, "'y'", None, {"x": X, "y": [["a", "b"]]}),
    ]:
        with pytest.raises(exception, match=cause):
            session.run(names, feed)
        assert session.run(None, {"x": X, "y": X})[0].sum() == 4
    with pytest.raises(errors.NoSuchFile):
        ort.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(errors.InvalidProtobuf):
        ort.InferenceSession(b"not a model")


def test_an_initializer_can_be_overridden(model):
    session = ort.InferenceSession(model("scale"))
    assert [x.name for x in session.get_inputs()] == ["x"]
    assert [(x.name, x.shape) for x in session.get_overridable_initializers()] == [("scale", [])]
    assert [session.run(None, {"x": X, **more})[0][0, 0] for more in ({}, {"scale": 5}, {})] == [2, 5, 2]


def test_threads_share_a_session(model):
    session = ort.InferenceSession(model("count"))
    with ThreadPoolExecutor(8) as threads:
        results = threads.map(lambda n: session.run(None, {"trips": n, "x": np.zeros(1 + n % 3, "f4")})[0], range(100))
        assert [result.tolist() for result in results] == [[n] * (1 + n % 3) for n in range(100)]


def test_another_thread_goes_on_during_a_run_and_can_stop_it(model):
    session, options = ort.InferenceSession(model("count")), ort.RunOptions()
    threading.Timer(0.2, setattr, [options, "terminate", True]).start()
    for _ in range(2):
        with pytest.raises(errors.Fail, match="cancelled"):
            session.run(None, {"trips": 1 << 40, "x": [0]}, options)
    options.terminate = False
    assert session.run(None, {"trips": 2, "x": [0]}, options)[0] == 2


def test_prepare_takes_ranges(model):
    session = ort.InferenceSession(model("divide"))
    session.prepare({"x": [range(1, 9), 2]})
    assert session.run(None, {"x": X, "y": X})[0].sum() == 4
    with pytest.raises(errors.InvalidArgument, match="3"):
        session.prepare({"x": [range(1, 9), 3]})
    with pytest.raises(ValueError, match="empty"):
        session.prepare({"x": [range(1, 1), 2]})


def test_run_async(model):
    session, calls = ort.InferenceSession(model("scale")), queue.Queue()
    session.run_async(None, {"x": X}, lambda *arguments: calls.put(arguments), "mine")
    (y,), user_data, error = calls.get(timeout=60)
    assert (y.sum(), user_data, error) == (20, "mine", "")


def test_io_binding_uses_the_callers_memory(model):
    session, x, quotient = ort.InferenceSession(model("divide")), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_input("y", "cpu", 0, np.float32, X.shape, X.ctypes.data)
    binding.bind_output("half")
    binding.bind_output("quotient", "cpu", 0, 1, quotient.shape, quotient.ctypes.data)
    session.run_with_iobinding(binding)
    first = binding.get_outputs()[0]
    x *= 2
    session.run_with_iobinding(binding)
    session.run(None, {"x": 9 * X, "y": X})
    assert (first.numpy().sum(), quotient.sum(), [y.sum() for y in binding.copy_outputs_to_cpu()]) == (4, 8, [8, 8])
    assert (first.shape(), first.data_type(), first.device_name()) == ([2, 2], "tensor(float16)", "cpu")
    binding.bind_ortvalue_output("quotient", ort.OrtValue.ortvalue_from_shape_and_type([1, 2], np.float32))
    with pytest.raises(errors.InvalidArgument, match=r"\[2, 2\], but is bound"):
        session.run_with_iobinding(binding)


def test_an_output_may_be_bound_to_an_input(model):
    session, value = ort.InferenceSession(model("scale")), ort.OrtValue.ortvalue_from_numpy(X.copy())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert np.from_dlpack(value).tolist() == (8 * X).tolist()
    value.update_inplace(X.ravel())
    assert session.run_with_ort_values(None, {"x": value})[0].numpy().tolist() == (2 * X).tolist()


def test_an_option_is_honoured_or_warns_once_or_is_refused(model, tmp_path):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.enable_profiling, options.profile_file_prefix = 1, True, str(tmp_path / "p")
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        session, _ = (ort.InferenceSession(model("scale"), options) for _ in range(2))
    assert ["execution_mode" in str(warning.message) for warning in caught] == [True]
    session.run(None, {"x": X})
    assert json.loads(Path(session.end_profiling()).read_text())["traceEvents"]
    with pytest.raises(errors.NotImplemented, match="custom operators"):
        options.register_custom_ops_library("operators.so")


def test_an_absent_gpu_is_never_passed_over_in_silence(model):
    with pytest.raises(errors.EPFail, match="ROCMExecutionProvider"):
        ort.InferenceSession(model("scale"), providers=["ROCMExecutionProvider"])
    with pytest.warns(UserWarning, match="uses CPUExecutionProvider.*CUDAExecutionProvider"):
        ort.InferenceSession(model("scale"), providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"])
