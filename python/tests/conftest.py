"""The tests run against the installed wheel. .ci/checks/python-wheel writes their models into $SMALL_MODELS."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest


def assert_same(found: np.ndarray, expected: np.ndarray) -> None:
    """`assert_array_equal(strict=True)`, which NumPy has only from 1.24."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(found, expected)


@pytest.fixture
def model() -> Callable[[str], Path]:
    digits = Path(__file__).parents[2] / "examples/models/digits.mge"
    return lambda name: digits if name == "digits" else Path(os.environ["SMALL_MODELS"], f"{name}.onnx")
