"""What takes a process of its own: signals, the launcher, the command, and the HIP stand-in."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

STANDIN = Path(__file__).parents[2] / "target/debug/libhip_standin.so"
COMMAND = Path(sys.executable).with_name("megenginelite")
RUNNERS = {
    "session": """
        from megenginelite.onnxruntime import InferenceSession
        session = InferenceSession(sys.argv[1])
        def run(trips):
            return session.run(None, {"trips": trips, "x": [0]})[0]
    """,
    "network": """
        from megenginelite import LiteNetwork
        network = LiteNetwork()
        network.load(sys.argv[1])
        network.get_io_tensor("x").fill_zero()
        def run(trips):
            network.get_io_tensor("trips").set_data_by_copy(np.array(trips))
            network.forward()
            network.wait()
            return network.get_io_tensor("y").to_numpy()
    """,
}


def program(*parts):
    return [sys.executable, "-u", "-c", "import os, signal, sys, numpy as np\n" + "".join(map(textwrap.dedent, parts))]


def output(*command, **environment):
    return subprocess.check_output(command, text=True, timeout=120, env={**os.environ, **environment})


@pytest.mark.parametrize("runner", RUNNERS)
def test_ctrl_c_stops_a_run(model, runner):
    code = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            print("running")
            run(1 << 40)
        except KeyboardInterrupt:
            print(run(3))
    """
    with subprocess.Popen([*program(RUNNERS[runner], code), model("count")], stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            time.sleep(0.3)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=20)[0] == b"[3.]\n"
        finally:
            child.kill()


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_handler_that_raises_nothing_loses_no_result(model, runner):
    code = """
        import threading
        handled = []
        signal.signal(signal.SIGINT, lambda *_: handled.append(1))
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        while not handled:
            assert run(5000) == 5000
        print(len(handled))
    """
    assert output(*program(RUNNERS[runner], code), model("count")) == "1\n"


def test_the_launcher_reaches_an_application_and_its_children(model, tmp_path):
    (application := tmp_path / "app.py").write_text(
        textwrap.dedent("""
        import importlib.metadata, multiprocessing, sys
        import onnxruntime
        from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile

        def work(path):
            try:
                return onnxruntime.InferenceSession(path).run(None, {"x": [[1, 2]]})[0].tolist()
            except NoSuchFile:
                return "absent"

        if __name__ == "__main__":
            assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(work, sys.argv[1:]))
        """)
    )
    launcher = [sys.executable, "-m", "megenginelite.onnxruntime"]
    assert output(*launcher, application, model("scale"), "other.onnx") == "[[[2.0, 4.0]], 'absent']\n"
    assert subprocess.run([*launcher, "-c", "raise SystemExit(7)"], check=False).returncode == 7


def test_the_command_is_inside_and_can_start_its_workers(model, tmp_path):
    assert "probabilities" in output(COMMAND, "run", model("digits"), "--input", model("digits").with_name("digit.png"))
    assert "--max-batch" in output(COMMAND, "serve", "--help")
    assert subprocess.run([COMMAND, "info", "absent.onnx"], check=False).returncode == 1
    standin = {"MEGENGINELITE_HIP_LIBRARY": str(STANDIN), "MEGENGINELITE_CACHE_DIR": str(tmp_path)}
    output(COMMAND, "compile", model("one_row"), "--target", "gfx906", "--emit", tmp_path / "out", **standin)
    assert (tmp_path / "out/plan.json").exists()


def test_hip_devices(model, tmp_path):
    code = """
        from megenginelite import *
        from megenginelite import onnxruntime as ort

        x = np.ones((2, 16), "f4")
        assert (ort.get_device(), ort.get_available_providers()[0]) == ("GPU", "ROCMExecutionProvider")
        for name in ("ROCM", "MIGraphX", "CUDA"):
            provider = name + "ExecutionProvider"
            session = ort.InferenceSession(sys.argv[1], providers=[provider], provider_options=[{"device_id": 1}])
            assert session.get_provider_options()[provider] == {"device_id": "1"}
            assert np.allclose(session.run(None, {"x": x})[0], 1.0001 * x, rtol=1e-6, atol=0)

        binding = session.io_binding()
        binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(x, "cuda", 1))
        binding.bind_output("y", "cuda", 1)
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        (y,) = binding.get_outputs()
        assert (y.__dlpack_device__(), ort.OrtValue.from_dlpack(y).data_ptr()) == ((10, 1), y.data_ptr())
        assert np.allclose(session.run(None, {"x": y})[0], 1.0002 * x, rtol=1e-6, atol=0)

        # Half precision cannot tell 1.0001 from 1.
        by_option = [("MIGraphXExecutionProvider", {"migraphx_fp16_enable": True})]
        for options in ({"providers": by_option}, {"precision": "f16"}):
            assert (ort.InferenceSession(sys.argv[1], **options).run(None, {"x": x})[0] == x).all()
        try:
            session.set_providers([("MIGraphXExecutionProvider", {"migraphx_int8_enable": "1"})])
        except ort.capi.onnxruntime_pybind11_state.NotImplemented:
            print("refused")

        network = LiteNetwork(LiteConfig(LiteDeviceType.LITE_HIP), LiteNetworkIO(outputs=[["y", False]]))
        network.load(sys.argv[1])
        network.get_io_tensor("x").set_data_by_share(x)
        network.forward()
        network.wait()
        y = network.get_io_tensor("y")
        print(y.device_type.name, y.to_numpy().round().sum())
    """
    standin = {"MEGENGINELITE_HIP_LIBRARY": str(STANDIN), "MEGENGINELITE_CACHE_DIR": str(tmp_path)}
    found = output(*program(code), model("product"), HIP_STANDIN_TARGETS="gfx906,gfx906", **standin)
    assert found == "refused\nLITE_HIP 32.0\n"
