"""Starts `megenginelite serve` on free loopback ports, and uses it with Triton's and KServe's clients and by hand.

Run by .ci/checks/serve.
"""

import asyncio
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import kserve
import numpy as np
import pytest
import small_models
import tritonclient.http as triton
import yaml
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "target/debug"
DIGITS = ROOT / "examples/models/digits.mge"
TWO = np.asarray(Image.open(DIGITS.with_name("digit.png")), "float32")[None, None] / 255
TABLE = np.arange(1, 21, dtype="float32").reshape(10, 2)
ENDLESS = 1 << 40


class Server:
    def __init__(self, *arguments, env=None):
        command = [BUILD / "megenginelite", "serve", *arguments, "--listen", "127.0.0.1:0"]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, env=os.environ | (env or {}))
        self.address = self.process.stderr.readline().split()[-1]

    def wait_until_ready(self):
        assert self.process.stdout.readline().startswith(f"serving http://{self.address}/v2/models/")

    def connect(self):
        return http.client.HTTPConnection(self.address, timeout=60)

    def raw(self):
        host, port = self.address.split(":")
        return socket.create_connection((host, int(port)), timeout=60)

    def send(self, path, body=None, headers=None):
        """The answer is read by `receive`."""
        connection = self.connect()
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        return connection

    def ask(self, *request):
        return receive(self.send(*request))

    def submit(self, model, **arrays):
        return self.send(f"/v2/models/{model}/infer", request(**arrays))

    def metric(self, name, **labels):
        text = self.send("/metrics").getresponse().read().decode()
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        return sum(s.value for s in samples if s.name == f"megenginelite_{name}" and labels.items() <= s.labels.items())

    def wait_for(self, value, name, **labels):
        deadline = time.monotonic() + 60
        while self.metric(name, **labels) != value:
            assert time.monotonic() < deadline, f"{name} never became {value}"
            time.sleep(0.01)

    def occupy(self):
        """Keeps the only worker busy until the result is closed."""
        first, second = (self.submit("count", trips=np.array(ENDLESS), x=np.zeros(1, "f4")) for _ in range(2))
        self.wait_for(1, "queued_requests")
        time.sleep(0.2)
        cancelled = self.metric("cancelled_requests_total")
        # Whichever of the two was running, the other is then.
        first.close()
        self.wait_for(cancelled + 1, "cancelled_requests_total")
        self.wait_for(0, "queued_requests")
        return second

    def resident_megabytes(self):
        return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024


@contextmanager
def serving(*arguments, env=None, ready=True):
    server = Server(*arguments, env=env)
    with server.process:
        try:
            if ready:
                server.wait_until_ready()
            yield server
        finally:
            server.process.kill()


def request(**arrays):
    def describe(name, array):
        datatype = np_to_triton_dtype(array.dtype)
        return {"name": name, "shape": array.shape, "datatype": datatype, "data": array.ravel().tolist()}

    return {"inputs": [describe(name, array) for name, array in arrays.items()]}


def receive(connection):
    response = connection.getresponse()
    answer = json.loads(response.read(), parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))
    connection.close()
    assert response.status == 200 or answer["error"]
    return response.status, answer


def arrays(answer):
    return {o["name"]: np.array(o["data"], "float32").reshape(o["shape"]) for o in answer["outputs"]}


def inputs(binary=True, **arrays):
    def describe(name, array):
        tensor = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
        return tensor.set_data_from_numpy(array, binary_data=binary)

    return [describe(name, array) for name, array in arrays.items()]


def sentence(ids):
    return {"ids": np.array(ids), "mask": np.ones(np.shape(ids), "float32")}


def check_embedding(outputs, ids):
    np.testing.assert_array_equal(outputs["tokens"], TABLE[np.array(ids)], strict=True)
    np.testing.assert_array_equal(outputs["total"], TABLE[np.array(ids)].sum(1), strict=True)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    small_models.write_all(folder)
    return lambda *names: [folder / f"{name}.onnx" for name in names]


@pytest.fixture(scope="module")
def server(models):
    with serving(DIGITS, *models("divide", "any_shape"), "--max-body", "1000000") as server:
        yield server


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address, concurrency=8) as client:
        yield client


def test_health_and_metadata(server, client):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("digits", "1")
    assert not client.is_model_ready("other")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    metadata = client.get_model_metadata("digits")
    assert metadata["inputs"] == [{"name": "image", "datatype": "FP32", "shape": [1, 1, 8, 8]}]
    assert metadata["outputs"] == [{"name": "probabilities", "datatype": "FP32", "shape": [1, 10]}]
    assert client.get_model_metadata("divide")["outputs"][1] == {"name": "half", "datatype": "FP16", "shape": [-1, 2]}
    assert server.ask("/v2/models") == (200, {"models": ["digits", "divide", "any_shape"]})


def test_json_and_binary_agree(client):
    as_json = [triton.InferRequestedOutput("probabilities", binary_data=False)]
    plain = client.infer("digits", inputs(binary=False, image=TWO), outputs=as_json, request_id="7")
    binary = client.infer("digits", inputs(image=TWO)).as_numpy("probabilities")
    assert (plain.get_response()["id"], binary.argmax()) == ("7", 2)
    np.testing.assert_array_equal(plain.as_numpy("probabilities"), binary)
    for truth in (np.array(True), np.zeros((2, 0), bool), np.eye(2, dtype=bool)):
        answer = client.infer("any_shape", inputs(False, x=truth), outputs=[triton.InferRequestedOutput("y", False)])
        np.testing.assert_array_equal(answer.as_numpy("y"), ~truth, strict=True)


@pytest.mark.parametrize("binary", [False, True])
def test_kserves_client(server, binary):
    async def use():
        url = f"http://{server.address}"
        async with kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2")) as client:
            assert await client.is_server_live(url) and await client.is_server_ready(url)
            assert await client.is_model_ready(url, "digits")
            image = kserve.InferInput("image", list(TWO.shape), "FP32")
            image.set_data_from_numpy(TWO, binary_data=binary)
            asked = kserve.InferRequest("digits", [image], parameters={"binary_data_output": binary})
            return await client.infer(url, asked, model_name="digits")

    assert asyncio.run(use()).outputs[0].as_numpy().argmax() == 2


def test_concurrent_callers_get_their_own_answers(client):
    images = np.random.default_rng(0).random((24, 1, 8, 8), "float32")
    expected = client.infer("digits", inputs(image=images)).as_numpy("probabilities")
    pending = [client.async_infer("digits", inputs(image=images[start:])) for start in range(len(images))]
    for start, answer in enumerate(pending):
        np.testing.assert_allclose(answer.get_result().as_numpy("probabilities"), expected[start:], atol=1e-4)


def test_bad_requests_are_explained_and_survived(client):
    for given, cause in [
        (inputs(data=TWO), "image"),
        (inputs(image=TWO.astype("int32")), "f32"),
        (inputs(image=TWO.repeat(2, 1)), "1, 2, 8, 8"),
        (inputs(image=TWO) * 2, "twice"),
        ([], "image"),
    ]:
        with pytest.raises(InferenceServerException, match=f"400.*{cause}"):
            client.infer("digits", given)
        assert client.infer("digits", inputs(image=TWO)).as_numpy("probabilities").argmax() == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"data": [1]}, "needs 2 elements"),
        ({"data": [1, 1e39]}, "does not fit"),
        ({"data": [1, None]}, "null"),
        ({"data": json.loads("[" * 200 + "]" * 200)}, "recursion"),
        ({"datatype": "BYTES"}, "BYTES"),
        ({"shape": [1 << 40, 1 << 40]}, "too large"),
        ({"parameters": {"binary_data_size": 8}}, "cut off"),
    ],
)
def test_a_malformed_tensor_is_explained(server, change, cause):
    asked = request(x=np.ones((1, 2), "f4"), y=np.ones((1, 2), "f4"))
    asked["inputs"][0] |= change
    status, answer = server.ask("/v2/models/divide/infer", asked)
    assert status == 400 and cause in answer["error"]


def test_every_failure_has_an_error_body(server):
    infer = "/v2/models/digits/infer"
    assert server.ask("/v2/models/digits/versions/2")[0] == 404
    assert server.ask("/v2/models/digits/versions/2/infer", request(image=TWO))[0] == 404
    assert server.ask("/v2/models/other/infer", request(image=TWO))[0] == 404
    assert server.ask("/")[0] == 404
    assert server.ask(infer)[0] == 405
    assert server.ask(infer, bytes(20_000_000))[0] == 413
    assert server.ask(infer, (bytes(100_000) for _ in range(200)))[0] == 413
    assert server.ask(infer, b"{}", {"Content-Encoding": "gzip"})[0] == 415
    assert server.ask(infer, b"{}", {"Inference-Header-Content-Length": "3"})[0] == 400


def test_json_carries_half_precision_nan_and_infinity(server, client):
    x, y = np.float32([[1, 0], [-1, 1]]), np.float32([[0, 0], [0, 4]])
    _, answer = server.ask("/v2/models/divide/infer", request(x=x, y=y))
    assert [output["data"] for output in answer["outputs"]] == [["Infinity", "NaN", "-Infinity", 0.25]] * 2
    result = client.infer("divide", inputs(x=x, y=y), outputs=[triton.InferRequestedOutput("quotient", False)])
    np.testing.assert_array_equal(result.as_numpy("quotient"), [[np.inf, np.nan], [-np.inf, 0.25]])
    asked = request(x=x, y=np.ones_like(x))
    asked["inputs"][0]["data"] = answer["outputs"][0]["data"]
    assert server.ask("/v2/models/divide/infer", asked)[1]["outputs"][0] == answer["outputs"][0]


@pytest.mark.parametrize(("flags", "runs"), [([], 5), (["--batch", "embed"], 3), (["--batch", "embed", "--pad"], 1)])
def test_requests_that_wait_together_run_together(models, flags, runs):
    sentences = [[[1, 2, 3, 4]], [[5, 6, 7]], [[9, 8, 7, 6], [1, 1, 2, 2]], [[3, 2, 1]], [[1, 2, 3, 4, 5]]]
    with serving(*models("count", "embed"), "--devices", "cpu", *flags) as server:
        busy = server.occupy()
        pending = [server.submit("embed", **sentence(ids)) for ids in sentences]
        server.wait_for(len(pending), "queued_requests")
        busy.close()
        for ids, connection in zip(sentences, pending):
            check_embedding(arrays(receive(connection)[1]), ids)
        assert server.metric("batch_requests_count", model="embed") == runs
        assert server.metric("requests_total", model="embed", status="200") == len(pending)


def test_a_bad_request_fails_alone(models):
    good = [[[number, 1, 2]] for number in range(6)]
    beyond_table, short_mask = sentence([[1, 99, 2]]), {"ids": np.array([[1, 2, 3]]), "mask": np.ones((1, 2), "f4")}
    with serving(*models("count", "embed"), "--devices", "cpu", "--batch", "embed", "--pad") as server:
        busy = server.occupy()
        bad = [server.submit("embed", **given) for given in (beyond_table, short_mask)]
        pending = [server.submit("embed", **sentence(ids)) for ids in good]
        server.wait_for(8, "queued_requests")
        busy.close()
        assert [receive(connection)[0] for connection in bad] == [400, 400]
        for ids, connection in zip(good, pending):
            check_embedding(arrays(receive(connection)[1]), ids)


def test_a_mge_model_and_a_model_with_a_setting_are_batched(models):
    images = np.random.default_rng(0).random((4, 1, 1, 8, 8), "float32")
    with serving(DIGITS, *models("count", "offset"), "--devices", "cpu", "--batch", "digits,offset") as server:
        assert server.ask("/v2/models/digits")[1]["inputs"][0]["shape"] == [-1, 1, 8, 8]
        alone = [arrays(receive(server.submit("digits", image=image))[1])["probabilities"] for image in images]
        busy = server.occupy()
        digits = [server.submit("digits", image=image) for image in images]
        offsets = [server.submit("offset", x=np.full((1, 2), n, "f4"), offset=np.float32(n % 2)) for n in range(4)]
        server.wait_for(8, "queued_requests")
        busy.close()
        np.testing.assert_allclose([arrays(receive(one)[1])["probabilities"] for one in digits], alone, atol=1e-5)
        assert [arrays(receive(one)[1])["y"][0, 0] for one in offsets] == [0, 2, 2, 4]
        assert [server.metric("batch_requests_count", model=name) for name in ("digits", "offset")] == [4 + 1, 2]


@pytest.mark.parametrize(
    ("names", "flags", "cause"),
    [
        (["one_row"], ["--batch", "one_row"], "one_row cannot be batched"),
        (["doubled_length"], ["--batch", "doubled_length", "--pad"], "rules out --pad"),
        (["embed"], ["--batch", "other"], '"other"'),
        (["embed", "embed"], [], "--name"),
        (["embed"], ["--shape", "other=1"], '"other"'),
        (["divide"], ["--shape", "x=1x3"], "cannot prepare divide"),
        (["absent"], [], "absent.onnx"),
        (["embed"], ["--devices", "hip:9"], "hip"),
    ],
)
def test_what_cannot_be_served_is_refused_at_the_start(models, names, flags, cause):
    command = [BUILD / "megenginelite", "serve", *models(*names), *flags, "--listen", "127.0.0.1:0"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (ended.returncode, ended.stdout) == (1, "") and cause.lower() in ended.stderr.lower()


def test_padding_that_changes_results_is_pointed_out(models):
    with serving(*models("softmax", "embed"), "--batch", "softmax,embed", "--pad") as server:
        server.process.terminate()
        assert re.findall("warning: (.*?):", server.process.stderr.read()) == ["softmax"]


def test_it_is_live_at_once_and_ready_only_when_prepared(models, tmp_path):
    os.mkfifo(slow := tmp_path / "embed.onnx")
    with serving(slow, "--devices", "cpu", ready=False) as server:
        paths = ["/v2/health/live", "/v2/health/ready", "/v2/models/embed/ready"]
        assert [server.ask(path)[0] for path in paths] == [200, 503, 503]
        assert receive(server.submit("embed", **sentence([[1]])))[0] == 503
        slow.write_bytes(models("embed")[0].read_bytes())
        server.wait_until_ready()
        assert [server.ask(path)[0] for path in paths] == [200, 200, 200]


def test_a_full_queue_answers_503_and_hanging_up_frees_a_place(models):
    with serving(*models("count", "embed"), "--devices", "cpu", "--queue", "2") as server:
        busy = server.occupy()
        leaves, stays = (server.submit("embed", **sentence([[1]])) for _ in range(2))
        server.wait_for(2, "queued_requests")
        assert receive(server.submit("embed", **sentence([[1] * 200_000])))[0] == 503
        leaves.close()
        server.wait_for(1, "queued_requests")
        busy.close()
        assert receive(stays)[0] == 200
        assert server.metric("batch_requests_count", model="embed") == 1


def test_slow_clients_are_cut_off(models):
    with serving(*models("any_shape"), "--timeout", "1") as server:
        head = b"POST /v2/models/any_shape/infer HTTP/1.1\r\nHost: x\r\n"
        with server.raw() as no_head, server.raw() as no_body, server.raw() as never_reads:
            no_head.sendall(head)
            no_body.sendall(head + b"Content-Length: 100\r\n\r\n{")
            size = 30_000_000
            tensor = {"name": "x", "shape": [size], "datatype": "BOOL", "parameters": {"binary_data_size": size}}
            asked = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
            lengths = f"Inference-Header-Content-Length: {len(asked)}\r\nContent-Length: {len(asked) + size}\r\n\r\n"
            never_reads.sendall(head + lengths.encode() + asked + bytes(size))
            assert b"200" not in no_head.makefile("rb").read()
            assert no_body.makefile("rb").read().startswith(b"HTTP/1.1 408")
            server.wait_for(1, "requests_total", status="200")
            # Draining ends only if the server gives up on the client that does not read.
            server.process.terminate()
            assert server.process.wait(30) == 0


def test_sigterm_drains(models):
    with serving(*models("count", "embed"), "--devices", "cpu") as server:
        idle = server.send("/v2")
        idle.getresponse().read()
        busy = server.occupy()
        pending = [server.submit("embed", **sentence([[number]])) for number in range(3)]
        server.wait_for(3, "queued_requests")
        server.process.send_signal(signal.SIGTERM)
        assert idle.sock.recv(1) == b""
        with pytest.raises(ConnectionRefusedError):
            server.raw()
        busy.close()
        for number, connection in enumerate(pending):
            check_embedding(arrays(receive(connection)[1]), [[number]])
        assert server.process.wait(30) == 0


def test_under_overload_every_request_is_answered_and_memory_stays_flat(models):
    asked = request(**sentence([[1, 2]])) | {"parameters": {"ballast": "x" * 300_000}}
    with serving(*models("count", "embed"), "--devices", "cpu", "--queue", "4") as server:
        sizes = []
        for burst in range(1, 9):
            busy = server.occupy()
            pending = [server.send("/v2/models/embed/infer", asked) for _ in range(40)]
            server.wait_for(36 * burst, "requests_total", status="503")
            busy.close()
            assert Counter(receive(connection)[0] for connection in pending) == {200: 4, 503: 36}
            sizes.append(server.resident_megabytes())
        # Keeping the bodies would take 70 MB.
        assert sizes[-1] - sizes[1] < 25


def test_every_gpu_that_is_named_is_used(models, tmp_path):
    standin = {"MEGENGINELITE_HIP_LIBRARY": str(BUILD / "libhip_standin.so"), "HIP_STANDIN_TARGETS": "gfx906,gfx906"}
    standin["MEGENGINELITE_CACHE_DIR"] = str(tmp_path)
    flags = ["--devices", "hip:0,hip:1", "--batch", "embed", "--pad", "--max-batch", "8", "--shape", "ids=1x1..8"]
    sentences = [[[(start + n) % 10 for n in range(3 + start % 5)]] for start in range(32)]
    with serving(*models("embed"), *flags, env=standin) as server:
        for ids, connection in [(ids, server.submit("embed", **sentence(ids))) for ids in sentences]:
            check_embedding(arrays(receive(connection)[1]), ids)
        assert all(server.metric("batch_requests_count", device=device) for device in ("hip:0", "hip:1"))


def test_the_containers_command_line_serves_and_passes_its_probes():
    """No container is built here: this runs the words that Docker and KServe would put together."""
    deploy = ROOT / "examples/deploy"
    runtime, service = yaml.safe_load_all((deploy / "kserve.yaml").read_text())
    (container,) = runtime["spec"]["containers"]
    entrypoint = json.loads(re.search("ENTRYPOINT (.*)", (deploy / "Dockerfile").read_text())[1])
    assert entrypoint == ["megenginelite", "serve", f"--listen=0.0.0.0:{container['ports'][0]['containerPort']}"]
    words = " ".join(container["args"] + service["spec"]["predictor"]["model"]["args"])
    words = words.replace("{{.Name}}", service["metadata"]["name"]).split()
    with serving(*(word.replace("/mnt/models", str(DIGITS.parent)) for word in words)) as server:
        assert [
            server.ask(container[probe]["httpGet"]["path"])[0] for probe in ("readinessProbe", "livenessProbe")
        ] == [200, 200]
        assert arrays(receive(server.submit("digits", image=TWO))[1])["probabilities"].argmax() == 2
