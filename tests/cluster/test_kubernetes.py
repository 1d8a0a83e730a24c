import subprocess
import sys
from pathlib import Path

import yaml

from npu_server import cli

MANIFESTS = sorted((Path(__file__).parents[2] / "docker/kubernetes").glob("*.yaml"))
OBJECTS = {
    each["kind"]: each for path in MANIFESTS for each in yaml.safe_load_all(path.read_text())
}


def validate(*paths):
    command = [Path(sys.executable).with_name("kubernetes-validate"), "--strict", *paths]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_manifests_are_valid(tmp_path):
    result = validate(*MANIFESTS)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count(" passed for ") == len(OBJECTS)
    (tmp_path / "typo.yaml").write_text(MANIFESTS[0].read_text().replace("restartP", "restartp"))
    assert validate(tmp_path / "typo.yaml").returncode


def test_the_pods_serve_what_the_job_compiles_and_have_time_to_drain():
    job, pod = (OBJECTS[kind]["spec"]["template"]["spec"] for kind in ("Job", "Deployment"))
    compiling, serving = (
        cli.commands._parser().parse_args(s["containers"][0]["args"]) for s in (job, pod)
    )
    assert serving.models == [str(compiling.output)]
    assert job["enableServiceLinks"] is pod["enableServiceLinks"] is False
    pause = int(pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] > pause + int(serving.drain_seconds) + 5
