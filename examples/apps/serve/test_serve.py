"""Start the server on a free loopback port, and use it with Triton's own client.

Usage: test_serve.py SERVER      Needs: pip install 'tritonclient[http]' pillow
"""

import subprocess
import sys
import unittest
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import tritonclient.http as triton
from PIL import Image
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

MODELS = Path(__file__).parents[2] / "models"
TWO = np.asarray(Image.open(MODELS / "digit.png"), "float32")[None, None] / 255


def inputs(array, name="image", binary=True):
    tensor = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return [tensor.set_data_from_numpy(array, binary_data=binary)]


class Serve(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        command = [sys.argv[1], MODELS / "digits.mge", "--listen", "127.0.0.1:0"]
        server = cls.enterClassContext(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        cls.addClassCleanup(server.terminate)
        address = urlsplit(server.stdout.readline().split()[1]).netloc
        cls.client = cls.enterClassContext(triton.InferenceServerClient(address, concurrency=8))

    def test_health_and_metadata(self):
        self.assertTrue(self.client.is_server_live() and self.client.is_server_ready())
        self.assertTrue(self.client.is_model_ready("digits", "1"))
        self.assertFalse(self.client.is_model_ready("other"))
        self.assertIn("binary_tensor_data", self.client.get_server_metadata()["extensions"])
        metadata = self.client.get_model_metadata("digits")
        self.assertEqual(metadata["inputs"], [{"name": "image", "datatype": "FP32", "shape": [1, 1, 8, 8]}])
        self.assertEqual(metadata["outputs"], [{"name": "probabilities", "datatype": "FP32", "shape": [1, 10]}])

    def test_json_and_binary_agree(self):
        as_json = [triton.InferRequestedOutput("probabilities", binary_data=False)]
        plain = self.client.infer("digits", inputs(TWO, binary=False), outputs=as_json, request_id="7")
        binary = self.client.infer("digits", inputs(TWO)).as_numpy("probabilities")
        self.assertEqual((plain.get_response()["id"], binary.argmax()), ("7", 2))
        np.testing.assert_array_equal(plain.as_numpy("probabilities"), binary)

    def test_concurrent_callers_get_their_own_answers(self):
        images = np.random.default_rng(0).random((24, 1, 8, 8), "float32")
        expected = self.client.infer("digits", inputs(images)).as_numpy("probabilities")
        pending = [self.client.async_infer("digits", inputs(images[start:])) for start in range(len(images))]
        for start, request in enumerate(pending):
            np.testing.assert_allclose(request.get_result().as_numpy("probabilities"), expected[start:], atol=1e-4)

    def test_bad_requests_are_explained_and_survived(self):
        for request, cause in [
            (inputs(TWO, "data"), "image"),
            (inputs(TWO.astype("int32")), "f32"),
            (inputs(TWO.repeat(2, 1)), "1, 2, 8, 8"),
            ([], "image"),
        ]:
            with self.assertRaisesRegex(InferenceServerException, f"400.*{cause}"):
                self.client.infer("digits", request)
            self.assertEqual(self.client.infer("digits", inputs(TWO)).as_numpy("probabilities").argmax(), 2)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
