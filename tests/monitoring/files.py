"""The files in docker/, and the programs that read them."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

DOCKER = Path(__file__).parents[2] / "docker"
DASHBOARD = json.loads((DOCKER / "grafana/npuserve.json").read_text())


def read_yaml(name):
    return yaml.safe_load((DOCKER / name).read_text())


ALERTS = {
    rule["alert"]: rule["expr"]
    for group in read_yaml("alerts.yml")["groups"]
    for rule in group["rules"]
}


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    reason = f"needs {' and '.join(missing)}, as in Debian's package prometheus"
    return pytest.mark.skipif(bool(missing), reason=reason)


def promtool(*arguments, text=None):
    command = ["promtool", *arguments]
    result = subprocess.run(command, input=text, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
