"""Writes linear.mge, the model of the documentation's examples: x = [a, b] gives y = [a, b, a + b].

linear.lite is the same model, packed with settings. Needs MegEngine 1.13 and flatbuffers.
"""

import json
from pathlib import Path

import flatbuffers
import megengine as mge
import megengine.functional as F
import numpy as np
from megengine.jit import trace

MODEL = Path(__file__).with_name("linear.mge")
SETTINGS = {
    "name": "linear",
    "valid": True,
    "version": "1.13.0",
    "device": {"type": "CPU", "number_threads": 3},
    "extra_info": {"unit": "cm"},
}
WEIGHTS = mge.Tensor(np.array([[1, 0, 1], [0, 1, 1]], np.float32))


@trace(symbolic=True, capture_as_const=True)
def linear(x: mge.Tensor) -> mge.Tensor:
    return F.matmul(x, WEIGHTS)


def pack(model: bytes) -> bytes:
    builder = flatbuffers.Builder(0)

    def table(*fields: int) -> int:
        builder.StartObject(len(fields))
        for slot, field in enumerate(fields):
            builder.PrependUOffsetTRelativeSlot(slot, field, 0)
        return int(builder.EndObject())

    header = table(*map(builder.CreateString, ["linear", "NONE", "LITE_default", "NONE"]))
    info = table(builder.CreateByteVector(json.dumps(SETTINGS).encode()))
    entry = table(header, info, table(builder.CreateByteVector(model)))
    builder.StartVector(4, 1, 4)
    builder.PrependUOffsetTRelative(entry)
    builder.Finish(table(builder.EndVector()))
    return b"packed_model" + bytes(builder.Output())


linear(mge.Tensor(np.zeros((1, 2), np.float32)))
linear.dump(str(MODEL), arg_names=["x"], output_names=["y"])
MODEL.with_suffix(".lite").write_bytes(pack(MODEL.read_bytes()))
