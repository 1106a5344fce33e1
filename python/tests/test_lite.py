"""Lite's interface."""

import copy
import ctypes
import gc
import io
import threading
import weakref

import numpy as np
import pytest
from conftest import assert_same

import megenginelite as lite
from megenginelite import LiteConfig, LiteDeviceType, LiteIO, LiteLayout, LiteNetwork, LiteNetworkIO, LiteTensor

X = np.float32([[1, 2], [3, 4]])
DTYPES = [
    "bool",
    "float16",
    "float32",
    "float64",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
]


def load(path, *arguments):
    network = LiteNetwork(*arguments)
    network.load(path)
    return network


def run(network, output="y", **inputs):
    for name, value in inputs.items():
        network.get_io_tensor(name).set_data_by_copy(value)
    network.forward()
    network.wait()
    return network.get_io_tensor(output).to_numpy()


def test_a_model_is_described_and_run(model):
    network = load(model("digits"))
    assert (network.get_all_input_name(), network.get_all_output_name()) == (["image"], ["probabilities"])
    network.prepare({"image": [range(1, 4), 1, 8, 8]})
    assert network.get_io_tensor("image").layout == LiteLayout([1, 1, 8, 8], "float32")
    assert lite.get_model_io_info(model("digits")).outputs[0].config_layout.shapes == [1, 10]
    np.testing.assert_allclose(run(network, "probabilities", image=np.ones((3, 1, 8, 8), "f4")).sum(1), [1] * 3, 1e-5)
    assert load(io.BytesIO(model("scale").read_bytes())).metadata == {"labels": "α\nβ"}


def test_an_input_that_is_not_set_is_an_error(model):
    network = load(model("divide"))
    with pytest.raises(RuntimeError, match="'y' was never set"):
        run(network, "quotient", x=X)
    assert run(network, "quotient", y=X).tolist() == [[1, 1], [1, 1]]
    network.get_io_tensor("x").layout = [500, 2]
    with pytest.raises(RuntimeError, match="'x' .* has grown"):
        network.forward()


def test_a_failure_has_a_kind_and_the_network_survives_it(model):
    network = load(model("scale"))
    for _ in range(3):
        with pytest.raises(lite.LiteError, match="x") as failure:
            run(network, x=np.zeros((1, 3), "f4"))
        assert failure.value.kind == lite.LiteErrorKind.INVALID_ARGUMENT
        assert [run(network, x=X).tolist() for _ in range(20)] == [(2 * X).tolist()] * 20
    with pytest.raises(RuntimeError, match="before"):
        network.threads_number = 2


def test_precision_reaches_the_runtime(model):
    sharer = LiteNetwork()
    sharer.precision = "f16"
    with pytest.raises(lite.LiteError, match="same precision"):
        sharer.share_weights_with(load(model("digits")))
    with pytest.raises(ValueError, match="f32, f16 or bf16"):
        LiteNetwork().precision = "int8"


def test_shared_memory_lives_as_long_as_it_is_needed(model):
    network, x = load(model("scale")), X.copy()
    network.get_io_tensor("x").set_data_by_share(x)
    lent = weakref.ref(x)
    x[0, 0] = 5
    del x
    assert run(network)[0, 0] == 10
    first = network.get_io_tensor("y").get_data_by_share()
    run(network, x=np.ones((100_000, 2), "f4"))
    tensor = network.get_io_tensor("y")
    del network
    gc.collect()
    assert (first.tolist(), tensor.to_numpy().sum()) == ([[10, 4], [6, 8]], 400_000)
    del tensor
    assert lent() is None


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_crosses_without_a_copy(dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    tensor = LiteTensor()
    tensor.set_data_by_share(memoryview(array))
    views = [np.asarray(tensor), np.asarray(memoryview(tensor)), np.asarray(LiteTensor.from_dlpack(tensor))]
    # NumPy's DLPack has bool from 1.25 on.
    if dtype != "bool" or np.lib.NumpyVersion(np.__version__) >= "1.25.0":
        views += [np.from_dlpack(tensor), LiteTensor.from_dlpack(array).get_data_by_share()]
    for view in views:
        assert view.ctypes.data == array.ctypes.data
        assert_same(view, array)
    assert tensor.layout == LiteLayout([2, 3], dtype) and not np.shares_memory(tensor.to_numpy(), array)


def test_dlpack_gives_memory_back():
    array = X.copy()
    lent, tensor = weakref.ref(array), LiteTensor.from_dlpack(array)
    unused, capsule = tensor.__dlpack__(), tensor.__dlpack__()
    second = LiteTensor.from_dlpack(capsule)
    with pytest.raises(BufferError, match="used before"):
        LiteTensor.from_dlpack(capsule)
    with pytest.raises(BufferError, match="not contiguous"):
        LiteTensor.from_dlpack(array.T)
    del array, tensor, unused, capsule
    assert second.to_numpy().tolist() == X.tolist() and lent() is not None
    del second
    assert lent() is None


def test_read_only_memory_is_never_written(model):
    frozen = np.frombuffer(X.tobytes(), "f4").reshape(2, 2)
    network = load(model("scale"))
    x = network.get_io_tensor("x")
    x.set_data_by_share(frozen)
    assert run(network)[1, 1] == 8 and not np.asarray(x).flags.writeable
    network.get_io_tensor("y").set_data_by_share(frozen)
    for write in (x.fill_zero, x.slice([0], [1]).fill_zero, lambda: x.set_data_by_copy(X), network.forward):
        with pytest.raises(ValueError, match="read-only"):
            write()


def test_data_comes_in_every_form():
    tensor = LiteTensor(shapes=[2, 2], dtype="float32")
    pointer = X.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
    for arguments in [([1, 2, 3, 4],), (X.tobytes(),), (X.astype(">f4"),), (X.ctypes.data, 16), (pointer, 16)]:
        tensor.fill_zero()
        tensor.set_data_by_copy(*arguments)
        assert_same(tensor.to_numpy(), X)
    for arguments in [([1, 2, 3],), (X.ctypes.data, 15), (7,), (np.array(["a"]),)]:
        with pytest.raises((ValueError, TypeError)):
            tensor.set_data_by_copy(*arguments)
    with pytest.raises(TypeError, match="copied"):
        copy.deepcopy(tensor)


def test_slices_and_batches():
    batch = lite.TensorBatchCollector([2, 2], "float32", LiteDeviceType.LITE_CPU)
    assert [batch.collect(row) for row in X] == [0, 1]
    with pytest.warns(UserWarning, match="full"):
        assert batch.collect(X[0]) == -1
    batch.free([1])
    assert batch.collect(X[0]) == 1
    column = batch.get().slice([0, 1], [2, 2])
    assert not column.is_continue
    assert lite.LiteTensorConcat([batch.get(), column], 1).to_numpy().tolist() == [[1, 2, 2]] * 2


def test_a_discrete_input(model):
    config = LiteConfig()
    config.discrete_input_name = b"x"
    network = load(model("scale"), config, LiteNetworkIO([LiteIO("x", layout=LiteLayout([2, 2]))]))
    network.get_discrete_tensor("x", 0).set_data_by_copy(X[:1])
    with pytest.raises(RuntimeError, match=r"x\[1\]"):
        network.forward()
    network.get_discrete_tensor("x", 1).set_data_by_share(X[1:])
    assert run(network).tolist() == (2 * X).tolist()


def test_callbacks_see_each_run_and_their_exceptions_reach_the_caller(model):
    network, seen = load(model("scale")), []
    network.set_start_callback(lambda inputs: seen.extend((io.name, t.to_numpy().sum()) for io, t in inputs.items()))
    network.set_finish_callback(lambda outputs: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run(network, x=X)
    assert seen == [("x", 10)]
    network, finished = load(model("scale")), threading.Event()
    network.async_with_callback(finished.set)
    network.get_io_tensor("x").set_data_by_copy(X)
    network.forward()
    assert finished.wait(60) and network.get_io_tensor("y").to_numpy()[0, 0] == 2


def test_a_cipher_of_ones_own(model):
    @lite.decryption_func
    def xor(encrypted, key, plain):
        if plain is not None:
            plain[:] = encrypted ^ key[0]
        return encrypted.size

    lite.LiteGlobal.register_decryption_and_key("xor", xor, [42])
    config = LiteConfig()
    config.bare_model_cryption_name = "xor"
    encrypted = io.BytesIO(bytes(byte ^ 42 for byte in model("digits").read_bytes()))
    assert load(encrypted, config).get_input_name(0) == "image"
