"""Caches and recurrent states."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_same
from test_lite import run

from megenginelite import LiteError, LiteErrorKind, LiteNetwork, LiteTensor

Models = Callable[[str], Path]
X = np.arange(12, dtype="f4").reshape(2, 3, 2)


@pytest.fixture(params=["by usual names", "by a pair"])
def cached(request: pytest.FixtureRequest, model: Models) -> LiteNetwork:
    network = LiteNetwork()
    if request.param == "by a pair":
        network.add_state("present", "past", axis=1)
    else:
        network.enable_kv_cache()
    network.set_state_capacity(4)
    network.load(model("cache"))
    return network


def test_a_cache_grows_is_cut_back_and_is_reset(cached: LiteNetwork) -> None:
    state = cached.state
    assert (cached.get_all_input_name(), cached.get_all_output_name(), state.names) == (["x"], ["y"], ["past"])
    assert_same(state.read("past"), np.zeros((1, 0, 2), "f4"))
    run(cached, x=X[:, :2].copy())
    assert_same(run(cached, x=X[:, 2:].copy()), X.cumsum(1))
    assert state.positions == 3
    state.truncate(1)
    assert_same(state.read("past"), X[:, :1])
    state.reset()
    assert_same(run(cached, x=X[1:]), X[1:].cumsum(1))


def test_a_run_past_the_capacity_changes_nothing(cached: LiteNetwork) -> None:
    run(cached, x=X)
    with pytest.raises(LiteError, match="capacity of 4") as failure:
        run(cached, x=X)
    assert failure.value.kind == LiteErrorKind.LIMIT
    assert_same(cached.state.read("past"), X)


def test_a_state_moves_to_a_network_on_the_same_weights(cached: LiteNetwork) -> None:
    run(cached, x=X)
    other = LiteNetwork()
    other.share_weights_with(cached)
    assert other.state.positions == 0
    other.state.write("past", cached.state.read("past")[:, ::2])
    assert_same(run(other, x=X[:, 1:2].copy()), X[:, [0, 2, 1]].cumsum(1))
    assert_same(cached.state.read("past"), X)


def test_a_recurrent_state_starts_as_zeros_and_outlives_its_network(model: Models) -> None:
    network = LiteNetwork()
    network.add_state("after", "before")
    network.load(model("recurrence"))
    assert [run(network, x=X[0])[2, 1] for _ in range(3)] == [-5, -10, -15]
    network.state.write("before", LiteTensor.from_dlpack(X[1]))
    network.forward()
    state = network.state
    assert_same(state.read("before"), X[0] + X[1])
    del network
    assert_same(state.read("before"), X[0] + X[1])


def test_only_the_last_position_is_given(model: Models) -> None:
    network = LiteNetwork()
    network.enable_kv_cache()
    network.keep_last_position("y")
    network.load(model("cache"))
    assert_same(run(network, x=X), X.sum(1, keepdims=True))


def test_mistakes_are_named(cached: LiteNetwork) -> None:
    run(cached, x=X)
    mistakes: list[tuple[Callable[[], object], type[Exception], str]] = [
        (lambda: cached.state.read("x"), LiteError, 'no state "x"'),
        (lambda: cached.state.write("past", X.astype("f8")), LiteError, "past"),
        (lambda: cached.state.truncate(4), LiteError, "has 3 positions"),
        (lambda: cached.state.truncate(2**64), ValueError, "not a size"),
        (cached.enable_kv_cache, LiteError, "before"),
        (lambda: LiteNetwork().set_state_capacity(-1), ValueError, "not a size"),
        (lambda: LiteNetwork().add_state("present", "past", -1), ValueError, "not an axis"),
        (lambda: LiteNetwork().state.reset(), LiteError, "no model yet"),
    ]
    for mistake, kind, words in mistakes:
        with pytest.raises(kind, match=words):
            mistake()
    assert_same(cached.state.read("past"), X)
