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
from onnx import numpy_helper, parser

# Two heads of 32 share one head of keys and values.
DECODER = """
<ir_version: 11, opset_import: ["": 23]>
decoder (int64[1, n] tokens, float[n, seen] mask, float[1, 1, past, 32] past_keys, float[1, 1, past, 32] past_values)
    => (float[1, n, 96] logits, float[1, 1, seen, 32] keys, float[1, 1, seen, 32] values) {
    x = Gather(embedding, tokens)
    normed = RMSNormalization(x, gain)
    q = MatMul(normed, to_q)
    k = MatMul(normed, to_k)
    v = MatMul(normed, to_v)
    mixed, keys, values = Attention<q_num_heads = 2, kv_num_heads = 1>(q, k, v, mask, past_keys, past_values)
    projected = MatMul(mixed, from_heads)
    attended = Add(x, projected)
    again = RMSNormalization(attended, gain)
    gate = MatMul(again, to_gate)
    opening = Sigmoid(gate)
    opened = Mul(gate, opening)
    up = MatMul(again, to_up)
    hidden = Mul(opened, up)
    down = MatMul(hidden, from_hidden)
    last = Add(attended, down)
    logits = MatMul(last, to_logits)
}
"""
SHAPES = {"embedding": (96, 64), "gain": (64,), "to_q": (64, 64), "to_k": (64, 32), "to_v": (64, 32)}
SHAPES |= {"from_heads": (64, 64), "to_gate": (64, 512), "to_up": (64, 512), "from_hidden": (512, 64)}
SHAPES |= {"to_logits": (64, 96)}


class Decoder(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.random, model = np.random.default_rng(0), parser.parse_model(DECODER)
        for name, shape in SHAPES.items():
            spread = shape[0] ** -0.5 if name.startswith(("to_", "from_")) else 1
            weights = self.random.standard_normal(shape, "float32") * spread
            model.graph.initializer.append(numpy_helper.from_array(weights, name))
        onnx.save(model, self.folder / "decoder.onnx")

    def generate(self, flags, tolerance):
        model, inputs, outputs = (self.folder / name for name in ["decoder.onnx", "inputs.npz", "outputs.npz"])
        reference = onnxruntime.InferenceSession(model)
        keys = values = np.zeros((1, 1, 1, 32), "float32")
        for count in [70, 1, 1]:
            past = keys.shape[2]
            mask = np.triu(np.full((count, past + count), -np.inf, "float32"), past + 1)
            tokens = self.random.integers(96, size=(1, count))
            feed = {"tokens": tokens, "mask": mask, "past_keys": keys, "past_values": values}
            np.savez(inputs, **feed)
            command = [sys.argv[1], "run", model, "--input", inputs, "--output", outputs, *flags]
            done = subprocess.run(
                [*command, "--device", "hip:0", "--no-cpu-fallback"], capture_output=True, check=False
            )
            self.assertEqual(done.returncode, 0, done.stderr)
            with np.load(outputs) as found:
                for name, expected in zip(["logits", "keys", "values"], reference.run(None, feed), strict=True):
                    np.testing.assert_allclose(found[name], expected, atol=tolerance * abs(expected).max(), rtol=0)
                keys, values = found["keys"], found["values"]

    def test_in_f32(self):
        self.generate([], 1e-5)

    def test_in_f16(self):
        self.generate(["--precision", "f16"], 5e-3)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
