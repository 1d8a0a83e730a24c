import pytest

from npu_server.console import routes as console


def test_every_file_is_served_under_the_policy(server):
    unserved = (".py", ".pyc", ".LICENSE")
    files = {path for path in console.FOLDER.rglob("*.*") if path.suffix not in unserved}
    assert set(console.FILES.values()) == files
    for path in console.PATHS:
        reply, head = server.http.get(path), server.http.head(path)
        assert (reply.content, head.status_code) == (console.FILES[path].read_bytes(), 200)
        policy = reply.headers["content-security-policy"].split("; ")
        assert {"default-src 'self'", "frame-ancestors 'none'"} <= set(policy)
        assert "unsafe" not in "".join(policy)
        assert reply.headers["x-content-type-options"] == "nosniff"
        assert reply.headers["cache-control"] == "no-cache"


@pytest.mark.parametrize("path", ["/console/", "/console/absent.js", "/console/..%2Fapp.py"])
def test_nothing_else_is_served(server, path):
    assert server.http.get(path).status_code == 404


def test_the_files_are_not_in_the_schema(server):
    assert not console.PATHS & set(server.http.get("/openapi.json").json()["paths"])
