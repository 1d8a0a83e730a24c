"""As much of the Hugging Face hub's HTTP API as downloads use, for the real client to talk to."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants

_ROUTE = re.compile(
    r"(?:/api/models)?/(?P<repo>[^/]+/[^/]+)"
    r"(?:/(?P<action>revision|tree|resolve|discussions)(?:/(?P<ref>[^/]+))?(?:/(?P<file>.+))?)?"
)


def files_of(folder):
    paths = filter(lambda path: path.is_file(), folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}  # Each one's files.
        self.refs = {}  # By repository, and then by name.
        self.pull_requests = {}  # The authors of each repository's.
        self.gated = set()
        self.announced = None  # If set, the commit that it names, whichever it serves.
        self.status = None  # If set, the answer to every request.
        self.downloads = []

    def push(self, repo, files, ref="main"):
        commit = _sha1(repr((repo, len(self.commits))).encode())
        self.commits[commit] = files
        self.refs.setdefault(repo, {}).update({ref: commit, commit: commit})
        return commit

    def open_pull_request(self, repo, author, files):
        self.pull_requests.setdefault(repo, []).append(author)
        return self.push(repo, files, f"refs/pr/{len(self.pull_requests[repo])}")

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        if hub.status:
            return self.send(hub.status)
        if not (route := _ROUTE.fullmatch(urlsplit(self.path).path)):
            return self.send(404)
        repo, action = route["repo"], route["action"]
        if repo not in hub.refs:
            return self.send(404, X_Error_Code="RepoNotFound")
        if action == "discussions":
            return self.send_json(_discussions(repo, hub.pull_requests.get(repo, [])))
        if not (commit := hub.refs[repo].get(unquote(route["ref"] or "main"))):
            return self.send(404, X_Error_Code="RevisionNotFound")
        files = hub.commits[commit]
        if action == "tree":
            entries = [{"path": n, "size": len(b), "oid": _sha1(b)} for n, b in files.items()]
            return self.send_json([{"type": "file"} | entry for entry in entries])
        if action != "resolve":
            return self.send_json({"id": repo, "sha": hub.announced or commit})
        if repo in hub.gated:
            return self.send(401, X_Error_Code="GatedRepo")
        if (name := unquote(route["file"])) not in files:
            return self.send(404, X_Error_Code="EntryNotFound")
        if self.command == "GET":
            hub.downloads.append(name)
        return self.send(200, files[name], X_Repo_Commit=commit, ETag=f'"{_sha1(files[name])}"')

    do_HEAD = do_GET  # noqa: N815

    def send_json(self, value):
        self.send(200, json.dumps(value).encode())

    def send(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _discussions(repo, authors):
    """It ignores the query's filters, so that the caller's own checks are tested."""
    shared = {
        "title": "Adding `safetensors` variant of this model",
        "createdAt": "2024-01-01T00:00:00.000Z",
        "status": "open",
        "isPullRequest": True,
        "repo": {"name": repo, "type": "model"},
    }
    found = [shared | {"num": n, "author": {"name": a}} for n, a in enumerate(authors, 1)]
    return {"count": len(found), "start": 0, "discussions": found}


def _sha1(data):
    return hashlib.sha1(data).hexdigest()


@contextmanager
def mock_hub(cache, monkeypatch):
    hub = Hub()
    # The client reads its variables once, when it is imported.
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    threading.Thread(target=hub.serve_forever, args=(0.01,)).start()
    try:
        yield hub
    finally:
        hub.stop()
