import numpy as np
import pytest
import torch
from transformers import TimeSeriesTransformerConfig, TimeSeriesTransformerForPrediction

from npu_engine import Engine, ModelConfig, Series, compile_model
from tests.support.checkpoints import randomize
from tests.support.servers import serve_in_thread

CONTEXT, STEPS, LAGS = 12, 20, [1, 2, 5]
HISTORY = CONTEXT + max(LAGS)
STATIC = {
    "num_static_categorical_features": 2,
    "cardinality": [3, 5],
    "num_static_real_features": 1,
}
KINDS = {
    "student_t": {"num_time_features": 2, **STATIC},
    "normal": {"num_time_features": 1, "input_size": 3, "scaling": "std"},
    "negative_binomial": {"num_time_features": 0},
}


def series_for(config):
    random = np.random.default_rng(0)
    values = random.integers(1, 30, (HISTORY, config.input_size)).squeeze().astype(float)
    values[-3] = np.nan
    fields = {"past_values": values}
    if clocks := config.num_time_features:
        fields["past_time_features"] = random.normal(size=(HISTORY, clocks))
        fields["future_time_features"] = random.normal(size=(STEPS, clocks))
    if config.num_static_real_features:
        fields |= {
            "static_categorical_features": np.array([2, 4]),
            "static_real_features": np.array([0.5]),
        }
    return fields


def as_json(fields):
    return {name: np.where(np.isnan(x), None, x).tolist() for name, x in fields.items()}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    torch.manual_seed(0)
    oracles, configs = {}, []
    for kind, settings in KINDS.items():
        config = TimeSeriesTransformerConfig(
            prediction_length=STEPS,
            context_length=CONTEXT,
            lags_sequence=LAGS,
            d_model=24,
            distribution_output=kind,
            **settings,
        )
        oracles[kind] = randomize(TimeSeriesTransformerForPrediction(config))
        oracles[kind].save_pretrained(folder := tmp_path_factory.mktemp(kind))
        # So few blocks that paths are preempted.
        pool = {"block_size": 16, "num_kv_blocks": 7, "max_num_seqs": 4}
        configs.append(ModelConfig(folder, name=kind, dtype="float32", **pool))
    with Engine(*configs) as engine, serve_in_thread(engine) as server:
        server.oracles, server.configs = oracles, configs
        yield server


def distribution(oracle, fields, paths):
    """What transformers expects at each step of these paths."""
    batch = {n: torch.tensor(np.stack([x] * len(paths))) for n, x in fields.items()}
    batch = {n: x.float() if x.is_floating_point() else x for n, x in batch.items()}
    for name, length in (("past_time_features", HISTORY), ("future_time_features", STEPS)):
        batch.setdefault(name, torch.zeros(len(paths), length, 0))
    batch["past_observed_mask"] = (~batch["past_values"].isnan()).float()
    batch["past_values"] = batch["past_values"].nan_to_num()
    with torch.no_grad():
        output = oracle.model(**batch, future_values=torch.tensor(paths).float())
        parameters = oracle.output_params(output.last_hidden_state)
    copies = [each.clone() for each in parameters]
    return parameters, oracle.output_distribution(copies, output.loc, output.scale)


@pytest.mark.parametrize("kind", KINDS)
def test_parameters_match_and_samples_follow_them(server, kind):
    oracle = server.oracles[kind]
    fields = series_for(oracle.config)
    prediction = server.engine.forecast(Series(**fields), 150, seed=1, model=kind)
    parameters, expected = distribution(oracle, fields, prediction.samples)
    for ours, theirs in zip(prediction.parameters.values(), parameters, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-4)
    ours, theirs = prediction.samples, expected.sample().numpy()
    assert (ours > theirs).mean() == pytest.approx((ours < theirs).mean(), abs=0.06)
    spreads = [np.median(np.abs(each - expected.mean.numpy())) for each in (ours, theirs)]
    assert spreads[0] == pytest.approx(spreads[1], rel=0.12)
    assert server.engine.stats()[kind].preemptions > 0


def test_a_seed_gives_the_same_paths_however_they_are_batched(server, tmp_path):
    fields = series_for(server.oracles["student_t"].config)
    body = as_json(fields) | {"seed": 5, "num_samples": 9, "quantiles": [0.5, 1]}
    reply = server.http.post("/v1/forecast", json=body).json()
    assert reply["quantiles"] == {
        "0.5": np.median(reply["samples"], 0).tolist(),
        "1.0": np.max(reply["samples"], 0).tolist(),
    }
    assert len({path[0] for path in reply["samples"]}) == 9
    compile_model(
        ModelConfig(server.configs[0].model, dtype="float32", npu="atom", max_num_seqs=2),
        tmp_path / "out",
    )
    with Engine(tmp_path / "out") as engine:
        assert engine.forecast(Series(**fields), 3, seed=5).samples.tolist() == reply["samples"][:3]
        older = {n: np.concatenate([x, x]) for n, x in fields.items() if n.startswith("past")}
        shorter = fields | older | {"future_time_features": fields["future_time_features"][:4]}
        assert engine.forecast(Series(**shorter), 1, seed=5).samples.tolist() == [
            reply["samples"][0][:4]
        ]
        fewer = engine.forecast(Series(**fields, prediction_length=4), 1, seed=5)
        assert fewer.samples.tolist() == [reply["samples"][0][:4]]


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("past_values", [1] * 16, "[at least 17], but it has [16]"),
        ("past_values", [[1, 2]] * 17, "[at least 17], but it has [17, 2]"),
        ("past_values", [1e300] * 17, "within"),
        ("past_values", [1e20] + [0] * 16, "as the model would see it"),
        ("past_time_features", [[1, 2, 3]] * 17, "[17, 2], but it has [17, 3]"),
        ("past_time_features", [[1, None]] * 17, "within"),
        ("past_time_features", [[1], [1, 2]], "[17, 2], and hold numbers"),
        ("future_time_features", None, "[1 to 20, 2], but it is missing"),
        ("future_time_features", [[1, 2]] * 21, "[1 to 20, 2]"),
        ("static_categorical_features", [3, 0], "below [3, 5]"),
        ("static_real_features", [], "[1], but it has [0]"),
        ("prediction_length", 21, "1 to 20"),
        ("num_samples", 1001, "1 to 1000"),
    ],
)
def test_a_wrong_shape_is_told_the_right_one(server, name, value, cause):
    body = as_json(series_for(server.oracles["student_t"].config)) | {name: value}
    reply = server.http.post("/v1/forecast", json=body)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, name)
    assert cause in reply.json()["error"]["message"]
