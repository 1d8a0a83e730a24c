"""Runs the tests that need a cluster, in a pytest of their own inside a network namespace."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster import namespace

ROOT = Path(__file__).parents[2]


def test_a_real_cluster():
    if obstacle := namespace.obstacle():
        pytest.skip(f"a cluster needs a network namespace: {obstacle}")
    command = namespace.isolated(sys.executable, "-m", "pytest", "-q", "tests/cluster/isolated")
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-20_000:] + run.stderr[-2000:]


def test_one_process_does_not_import_ray():
    script = "import sys, npu_server.cli, npu_server.app; sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
