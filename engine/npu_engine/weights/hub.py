"""One commit of a repository on the Hugging Face hub, in the cache that other tools share.

When the hub cannot be asked, the cache answers. It keeps each commit's listing, so a file that was
never downloaded is not mistaken for one that the model does not have.
"""

import glob
import logging
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import HfApi, RepoFile, constants, get_cached_repo_tree, hf_hub_url
from huggingface_hub.errors import (
    CachedRepoTreeNotFoundError,
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils.tqdm import tqdm

from npu_engine.device.ledger import format_bytes
from npu_engine.errors import LoadError, summarize
from npu_engine.progress import download_reporter, report

logger = logging.getLogger(__name__)

_PICKLES = "pytorch_model*.bin"
_COMMIT = re.compile(r"[0-9a-f]{40}")
_CONVERSION_BOT = "SFconvertbot"
_WORTH_LOGGING = 16 << 20  # Bytes of a download.


class _File(NamedTuple):
    size: int
    content_id: str


class Repository:
    def __init__(self, repo: str, revision: str | None = None) -> None:
        self.repo, self._revision = repo, revision or "main"
        self._api = HfApi(library_name="npuserve")
        self._failure: Exception | None = None  # Why the hub cannot be asked.
        with self._explaining():
            self._home = hub_cache() / repo_folder_name(repo_id=repo, repo_type="model")
            try:
                self.commit, self._files = self._current_files()
            except RevisionNotFoundError:
                raise
            except Exception as error:
                self._use_cache(error)

    @property
    def names(self) -> list[str]:
        return sorted(self._files)

    @property
    def folder(self) -> Path:
        """It holds the files that have been fetched."""
        return self._home / "snapshots" / self.commit

    def fetch(self, names: Iterable[str], optional: Iterable[str] = ()) -> None:
        """Downloads what the cache lacks. Without the hub, it does without the `optional` files."""
        wanted = dict.fromkeys([*names, *(() if self._failure else optional)])
        if absent := [name for name in wanted if name not in self._files]:
            if self._failure:
                raise self._refusal(self._failure, absent[0])
            raise LoadError(f"{self.repo} lacks {absent[0]}; try another --revision.")
        missing = [name for name in wanted if not (self.folder / name).exists()]
        if missing and self._failure:
            raise self._refusal(self._failure, missing[0]) from self._failure
        if not wanted or self._failure:
            return
        with self._explaining():
            if missing:
                self._download(missing)
            if not self._cached_listing(self.commit):  # Only this call records it.
                only = glob.escape(next(iter(wanted)))
                self._api.snapshot_download(
                    self.repo, revision=self.commit, allow_patterns=only, tqdm_class=_SilentBar
                )
        if not self._read_ref(self._revision):
            self.keep_for_offline_use()

    def keep_for_offline_use(self) -> None:
        """Makes this commit what its revision means when the hub cannot be asked.

        That waits for the weights, so that an update which is cut short leaves the old copy in use.
        """
        if self._revision == self.commit or (old := self._read_ref(self._revision)) == self.commit:
            return
        if old and _COMMIT.fullmatch(old):  # Other GGUF tags stay usable. This only makes links.
            unchanged = self._cached_listing(old).items() & self._files.items()
            self.fetch(name for name, _ in unchanged if (self.folder.parent / old / name).exists())
        self._write_ref(self._revision, self.commit)

    def conversion(self) -> "Repository | None":
        """The pull request in which the hub's bot has converted these pickles to safetensors."""
        ref = f"safetensors-of/{self.commit}"
        with self._explaining():
            if known := self._read_ref(ref):
                return Repository(self.repo, known)
            if self._failure:
                raise self._refusal(self._failure, "safetensors weights")
            if not self._pickles:
                return None
            for request in self._api.get_repo_discussions(
                self.repo,
                author=_CONVERSION_BOT,
                discussion_type="pull_request",
                discussion_status="open",
            ):
                if request.author != _CONVERSION_BOT:  # Anyone may open a pull request.
                    continue
                other = Repository(self.repo, request.git_reference)
                has_weights = any(name.startswith("model.safetensors") for name in other.names)
                if has_weights and other._pickles == self._pickles:
                    other.folder.mkdir(parents=True, exist_ok=True)
                    self._write_ref(ref, other.commit)
                    return other
        return None

    @property
    def _pickles(self) -> dict[str, _File]:
        return {name: file for name, file in self._files.items() if fnmatchcase(name, _PICKLES)}

    def _current_files(self) -> tuple[str, dict[str, _File]]:
        timeout = constants.HF_HUB_ETAG_TIMEOUT
        info = self._api.model_info(self.repo, revision=self._revision, timeout=timeout)
        try:
            return self._listing(str(info.sha))
        except HfHubHTTPError as error:
            if error.response.status_code != HTTPStatus.NOT_FOUND:
                raise
        # A mirror may name a commit before it has copied it. A file says which one it serves.
        url = hf_hub_url(self.repo, "config.json", revision=self._revision)
        return self._listing(str(self._api.get_hf_file_metadata(url=url).commit_hash))

    def _listing(self, commit: str) -> tuple[str, dict[str, _File]]:
        if not _COMMIT.fullmatch(commit):
            raise ValueError("its answer names no commit")
        return commit, self._cached_listing(commit) or _files(
            self._api.list_repo_tree(self.repo, recursive=True, revision=commit)
        )

    def _cached_listing(self, commit: str) -> dict[str, _File]:
        try:
            return _files(get_cached_repo_tree(self.repo, revision=commit))
        except CachedRepoTreeNotFoundError:
            return {}

    def _use_cache(self, failure: Exception) -> None:
        self._failure = failure
        self.commit = self._read_ref(self._revision) or self._revision
        if not (_COMMIT.fullmatch(self.commit) and self.folder.is_dir()):
            raise failure
        if not constants.is_offline_mode():
            logger.warning("Using the cached %s, since %s.", self.repo, _cause(failure))
        self._files = self._cached_listing(self.commit)
        if not self._files:  # Some tools record none.
            logger.warning("The cached %s has no listing, so it is taken to be whole.", self.repo)
            present = (path for path in self.folder.rglob("*") if path.is_file())
            self._files = {p.relative_to(self.folder).as_posix(): _File(0, "") for p in present}

    def _download(self, names: list[str]) -> None:
        """One at a time on this thread, so that Ctrl-C stops it at once."""
        repo, total, done = self.repo, sum(self._files[name].size for name in names), 0
        on_bytes, should_log = download_reporter(total), total >= _WORTH_LOGGING

        class ReportingBar(_SilentBar):
            def update(self, n: float | None = 1) -> None:
                nonlocal should_log
                if should_log:  # Not before, since another commit may have left the same content.
                    logger.info("Downloading %s of %s", format_bytes(total), repo)
                    should_log = False
                self.n += int(n or 0)
                on_bytes(min(done + self.n, total))

        for name in names:
            on_bytes(done)
            self._api.hf_hub_download(
                self.repo, name, revision=self.commit, tqdm_class=ReportingBar
            )
            done += self._files[name].size
        report("waiting")

    def _read_ref(self, name: str) -> str | None:
        with suppress(OSError):
            return (self._home / "refs" / name).read_text().strip()
        return None

    def _write_ref(self, name: str, commit: str) -> None:
        ref, partial = self._home / "refs" / name, self._home / f"{secrets.token_hex(8)}.tmp"
        with suppress(OSError):  # A complete cache may be read-only.
            ref.parent.mkdir(parents=True, exist_ok=True)
            partial.write_text(commit)
            partial.replace(ref)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except LoadError:
            raise
        except Exception as error:
            raise self._refusal(error) from error

    def _refusal(self, error: BaseException, lacking: str | None = None) -> LoadError:
        repo = self.repo
        if isinstance(error, LocalEntryNotFoundError):
            error = error.__cause__ or error
        match error:
            case GatedRepoError():
                return LoadError(
                    f"{repo} is gated; accept its terms at {self._api.endpoint}/{repo}, and then "
                    "set HF_TOKEN or run `hf auth login`."
                )
            case RevisionNotFoundError():
                return LoadError(f"{repo} has no branch, tag or commit called {self._revision}.")
            case RepositoryNotFoundError() | HFValidationError():
                return LoadError(
                    f"{repo} is not a folder, and the Hugging Face hub has no such model; check "
                    "the name, which is owner/name, or set HF_TOKEN if the model is private."
                )
            case OSError(errno=int()) if not isinstance(error, ConnectionError):
                return LoadError(
                    f"Cannot store {repo} in {constants.HF_HUB_CACHE}: {error.strerror}; "
                    "make room there, or set HF_HOME to another folder."
                )
        state = f"The cached {repo} lacks {lacking}" if lacking else f"Cannot download {repo}"
        return LoadError(f"{state}: {_cause(error)}; {_remedy(error)}.")


def hub_cache() -> Path:
    return Path(constants.HF_HUB_CACHE).expanduser().resolve()


class _SilentBar(tqdm):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]

    def update_transfer(self, n: int) -> None:
        """Without these two, a Xet download counts its bytes on a second bar as well."""

    def set_transfer_postfix_str(self, text: str, refresh: bool = False) -> None:
        pass


def _files(entries: Iterable[object]) -> dict[str, _File]:
    files = (each for each in entries if isinstance(each, RepoFile))
    return {file.path: _File(file.size, file.blob_id) for file in files}


def _cause(error: BaseException) -> str:
    if constants.is_offline_mode():
        return "HF_HUB_OFFLINE is set"
    if isinstance(error, HfHubHTTPError):
        return f"the hub answered {error.response.status_code} {error.response.reason_phrase}"
    return f"the hub cannot be reached ({summarize(error)})"


def _remedy(error: BaseException) -> str:
    if constants.is_offline_mode():
        return "unset it, or run `npuserve pull` where there is a network"
    if not isinstance(error, HfHubHTTPError):
        return "check the network, and any proxy or HF_ENDPOINT"
    is_passing = error.response.status_code == 429 or error.response.is_server_error
    return "try again later" if is_passing else "check the name, the revision and HF_TOKEN"
