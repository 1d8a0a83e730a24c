"""The alert rules on an hour of made-up series, by `promtool test rules`."""

import pytest
import yaml

from tests.monitoring.files import ALERTS, DOCKER, needs, promtool

pytestmark = needs("promtool")


def series(name, **labels):
    labels |= {"job": "npuserve", "instance": "server"}
    return name + "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}"


def of_model(name, **labels):
    return series(f"npuserve_{name}", model_name="chat", **labels)


def http(status, route="/v1/completions"):
    return series("npuserve_http_requests_total", route=route, status=status)


def histogram(name, bound, within):
    """Of 100 observations a minute, `within` are at most `bound`."""
    counts = {bound: within, 10 * bound: 100, "+Inf": 100}
    return {of_model(f"{name}_bucket", le=le): f"0+{count}x60" for le, count in counts.items()}


UP, STARTED = series("up"), series("process_start_time_seconds")
FAILED = of_model("request_success_total", finished_reason="error")
WAITING, PREEMPTED = of_model("num_requests_waiting"), of_model("num_preemptions_total")

# A sample a minute: `a+bxn` starts at a and adds b, n times. Each is just short of its alert.
HEALTHY = {
    UP: "1x29 0 1x29",
    STARTED: "1x29 2x30",
    http(200): "0+1000x60",
    http(400): "0+100x60",
    http(429): "0+9x60",
    http(500): "0+50x60",
    http(200, "/health"): "0+5000x60",
    of_model("request_success_total", finished_reason="stop"): "0+900x60",
    of_model("request_success_total", finished_reason="abort"): "0+100x60",
    FAILED: "0+50x60",
    WAITING: "3x8 0 " * 6,
    PREEMPTED: "0x20 1+1x5 6x33",
    **histogram("time_to_first_token_seconds", 10, within=96),
    **histogram("audio_real_time_factor", 1, within=55),
}
IDLE = dict.fromkeys(HEALTHY, "0x60") | {UP: "1x60"}
FAULTS = {
    "NpuserveDown": {UP: "1x29 0x3 1x26"},
    "NpuserveRestarting": {STARTED: "1x29 2x5 3x5 4x18"},
    "NpuserveServerErrors": {http(500): "0+70x60"},
    "NpuserveModelErrors": {FAILED: "0+60x60"},
    "NpuserveOverloaded": {http(429): "0+15x60"},
    "NpuserveQueueing": {WAITING: "0x29 1x30"},
    "NpuserveSlowFirstToken": histogram("time_to_first_token_seconds", 10, within=94),
    "NpuservePreempting": {PREEMPTED: "0+1x60"},
    "NpuserveSlowTranscription": histogram("audio_real_time_factor", 1, within=45),
}


def check(folder, values, fired):
    """That these alerts, and no other, fire at some time in the hour."""
    expectation = {
        "expr": 'group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[1h]))',
        "eval_time": "59m",
        "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in fired],
    }
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": each.strip()} for name, each in values.items()],
        "promql_expr_test": [expectation],
    }
    file = folder / "test.yml"
    file.write_text(yaml.safe_dump({"rule_files": [str(DOCKER / "alerts.yml")], "tests": [test]}))
    promtool("test", "rules", file)


def test_promtool_accepts_the_config_and_its_rules():
    promtool("check", "config", "--lint-fatal", DOCKER / "prometheus.yml")


@pytest.mark.parametrize("values", [HEALTHY, IDLE], ids=["busy", "idle"])
def test_a_healthy_server_is_quiet(tmp_path, values):
    check(tmp_path, values, fired=[])


@pytest.mark.parametrize("alert", ALERTS)
def test_a_fault_fires_its_alert_alone(tmp_path, alert):
    check(tmp_path, HEALTHY | FAULTS[alert], fired=[alert])
