"""The tests run against the installed wheel. .ci/checks/python-wheel writes their models into $SMALL_MODELS."""

import os
from collections.abc import Callable
from pathlib import Path

import pytest


@pytest.fixture
def model() -> Callable[[str], Path]:
    digits = Path(__file__).parents[2] / "examples/models/digits.mge"
    return lambda name: digits if name == "digits" else Path(os.environ["SMALL_MODELS"], f"{name}.onnx")
