"""That the compose file agrees with the server and with the files that it mounts."""

from npu_server.settings import Settings
from tests.monitoring.files import DOCKER, read_yaml

SERVICES = read_yaml("compose.yaml")["services"]


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service["ports"]]
    assert all(port.startswith("127.0.0.1:") for port in ports)


def test_mounted_files_exist():
    """Docker would mount an empty folder in a missing file's place."""
    sources = [mount.split(":")[0] for each in SERVICES.values() for mount in each["volumes"]]
    assert all((DOCKER / source).is_file() for source in sources if source.startswith("."))


def test_variables_are_settings():
    ours = {name for name in SERVICES["npuserve"]["environment"] if name.startswith("NPUSERVE_")}
    assert ours <= {f"NPUSERVE_{name.upper()}" for name in Settings.model_fields}


def test_a_stop_outlasts_the_drain():
    grace = int(SERVICES["npuserve"]["stop_grace_period"].removesuffix("s"))
    assert grace > Settings.model_fields["drain_seconds"].default + 5
