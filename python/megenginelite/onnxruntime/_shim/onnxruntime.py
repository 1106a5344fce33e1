"""On the path of a program that `python -m megenginelite.onnxruntime` runs. It puts that package in its own place."""

import sys

import megenginelite.onnxruntime

for name in ("", ".capi", ".capi.onnxruntime_pybind11_state"):
    sys.modules[__name__ + name] = sys.modules[megenginelite.onnxruntime.__name__ + name]
