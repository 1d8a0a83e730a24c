"""A small random Chronos-Bolt, against transformers' T5 stacks."""

import numpy as np
import pytest

from npu_engine import Engine, LoadError, ModelConfig, Series, compile_model, plan
from tests.support.chronos import SHARES, STEPS, save_bolt
from tests.support.servers import serve_in_thread

VALUES = np.sin(np.arange(130) / 3) + np.random.default_rng(0).normal(2, 0.3, 130)
WITH_GAPS = np.where((np.arange(130) // 15) % 3 == 2, np.nan, VALUES)  # Whole patches too.


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bolt")
    oracle = save_bolt(folder)
    with Engine(ModelConfig(folder, dtype="float32")) as engine, serve_in_thread(engine) as server:
        server.oracle = oracle
        yield server


def forecast(server, values, **fields):
    body = {"past_values": np.where(np.isnan(values), None, values).tolist()} | fields
    return server.http.post("/v1/forecast", json=body).json()


@pytest.mark.parametrize("values", [VALUES, WITH_GAPS, VALUES[:7], VALUES[:1]])
def test_past_values_are_enough(server, values):
    reply, theirs = forecast(server, values, quantiles=[*SHARES, 0.7]), server.oracle(values)
    ours = list(reply["quantiles"].values())
    np.testing.assert_allclose(ours, [*theirs, theirs[1:].mean(0)], atol=1e-4)
    assert (reply["mean"], reply["samples"]) == (reply["quantiles"]["0.5"], [])


def test_past_its_horizon_every_quantile_goes_on(server):
    reply = forecast(server, VALUES, quantiles=SHARES, prediction_length=STEPS + 2)
    first = server.oracle(VALUES)
    pooled = np.vstack([server.oracle(np.append(VALUES, path)) for path in first])
    theirs = np.hstack([first, np.quantile(pooled, SHARES, axis=0)[:, :2]])
    np.testing.assert_allclose(list(reply["quantiles"].values()), theirs, atol=1e-4)


def test_overlapping_patches_with_no_register_from_an_artifact(tmp_path):
    oracle = save_bolt(tmp_path / "bolt", input_patch_stride=2, use_reg_token=False)
    compile_model(ModelConfig(tmp_path / "bolt", dtype="float32", npu="atom"), tmp_path / "out")
    with Engine(tmp_path / "out") as engine:
        ours = engine.forecast(Series(past_values=WITH_GAPS)).quantiles
    np.testing.assert_allclose([ours[share] for share in SHARES], oracle(WITH_GAPS), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("past_values", [], "[at least 1], but it has [0]"),
        ("past_values", [[1, 2]], "[at least 1], but it has [1, 2]"),
        ("past_values", [1] + [None] * 100, "a number among its last 100"),
        ("past_time_features", [[1]], "takes no past_time_features"),
        ("prediction_length", 81, "1 to 80"),
        ("num_samples", 2, "no samples"),
        ("quantiles", [0.1], "from 0.2 to 0.9"),
    ],
)
def test_what_it_cannot_do_is_refused(server, name, value, cause):
    error = forecast(server, VALUES, **{name: value})["error"]
    assert error["param"] == name
    assert cause in error["message"]


@pytest.mark.parametrize("own", [{"use_arcsinh": True}, {"quantiles": [0.9, 0.5, 0.2]}])
def test_a_setting_that_is_not_understood_is_refused(tmp_path, own):
    save_bolt(tmp_path, **own)
    with pytest.raises(LoadError, match=f"chronos_config.{min(own)}"):
        plan(ModelConfig(tmp_path))
