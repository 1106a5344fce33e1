"""A small decoder with a key-value cache gives ONNX Runtime's logits on hip:0, for a prompt and then token by token.

Usage: test_decoder.py BINARY
"""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from decoders import ATTENTION, VOCABULARY, Decoder

HEAD_SIZE = 32


class DecoderTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.random = np.random.default_rng(0)
        onnx.save(Decoder(ATTENTION, head_size=HEAD_SIZE, hidden=512).model(), self.folder / "decoder.onnx")

    def generate(self, flags, tolerance):
        model, inputs, outputs = (self.folder / name for name in ["decoder.onnx", "inputs.npz", "outputs.npz"])
        reference = onnxruntime.InferenceSession(model)
        keys = values = np.zeros((1, 1, 1, HEAD_SIZE), "float32")
        for count in [70, 1, 1]:
            past = keys.shape[2]
            feed = {
                "input_ids": self.random.integers(VOCABULARY, size=(1, count)),
                "attention_mask": np.ones((1, past + count), "int64"),
                "position_ids": np.arange(past, past + count)[None],
                "past_key": keys,
                "past_value": values,
            }
            np.savez(inputs, **feed)
            command = [sys.argv[1], "run", model, "--input", inputs, "--output", outputs, *flags]
            done = subprocess.run(
                [*command, "--device", "hip:0", "--no-cpu-fallback"], capture_output=True, check=False
            )
            self.assertEqual(done.returncode, 0, done.stderr)
            with np.load(outputs) as found:
                names = ["logits", "present_key", "present_value"]
                for name, expected in zip(names, reference.run(None, feed), strict=True):
                    np.testing.assert_allclose(found[name], expected, atol=tolerance * abs(expected).max(), rtol=0)
                keys, values = found["present_key"], found["present_value"]

    def test_in_f32(self):
        self.generate([], 1e-5)

    def test_in_f16(self):
        self.generate(["--precision", "f16"], 5e-3)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
