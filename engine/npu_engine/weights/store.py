"""What models take on disk: downloads in the hub's cache, and entries in the compile cache."""

import os
from collections import defaultdict
from dataclasses import dataclass, field, replace

from huggingface_hub import CachedFileInfo, CachedRepoInfo, HFCacheInfo, scan_cache_dir
from huggingface_hub.errors import CacheNotFound

from npu_engine.errors import LoadError, summarize
from npu_engine.weights import cache_folder
from npu_engine.weights.gguf_names import gguf_models
from npu_engine.weights.hub_names import HubName, local_path


@dataclass(frozen=True)
class StoredModel:
    name: str  # A hub id, with its tag if it is a GGUF model; or a path.
    downloaded_bytes: int  # Of all its revisions.
    compiled_bytes: int  # Of all the settings that it was served with.


@dataclass
class _Holdings:
    files: list[CachedFileInfo] = field(default_factory=list)
    entries: list[cache_folder.Entry] = field(default_factory=list)

    def summary(self, name: str) -> StoredModel:
        blobs = {file.blob_path: file.size_on_disk for file in self.files}  # Revisions share them.
        return StoredModel(name, sum(blobs.values()), sum(entry.nbytes for entry in self.entries))


def stored_models(cache_dir: str | os.PathLike[str] | None = None) -> list[StoredModel]:
    """Those that are compiled, or whose weights are downloaded."""
    return [
        held.summary(name)
        for name, held in _holdings(_scan_hub_cache(), cache_dir).items()
        if held.entries or any(f.file_name.endswith((".safetensors", ".gguf")) for f in held.files)
    ]


def remove_model(model: str, cache_dir: str | os.PathLike[str] | None = None) -> list[StoredModel]:
    """Removes a model from both caches, and says what went. A user's own files are never touched.

    A hub id with no tag stands for the whole repository.
    """
    hub = _scan_hub_cache()
    holdings = _holdings(hub, cache_dir)
    wanted = (model if model in holdings else _stored_name(model)).casefold()
    chosen = {
        name: held
        for name, held in holdings.items()
        if wanted in (name.casefold(), name.partition(":")[0].casefold())
    }
    if not chosen:
        raise LoadError(f"Nothing is stored for {model}; see `npuserve list`.")
    files = {file for held in chosen.values() for file in held.files}
    try:
        for repo in hub.repos:
            _remove_files(hub, repo, files)
        for entry in (entry for held in chosen.values() for entry in held.entries):
            entry.path.unlink(missing_ok=True)
    except OSError as error:
        raise LoadError(f"Cannot remove {model}: {summarize(error)}.") from error
    cache_folder.remove_leftovers(cache_folder.cache_directory(cache_dir))
    return [held.summary(name) for name, held in chosen.items()]


def _stored_name(model: str) -> str:
    if path := local_path(model):
        return str(path.resolve())
    name = HubName.parse(model)
    if name.revision:
        raise LoadError(
            f"All revisions of a model are removed together; leave out @{name.revision}."
        )
    return name.repo + (f":{name.tag}" if name.tag else "")


def _remove_files(hub: HFCacheInfo, repo: CachedRepoInfo, files: set[CachedFileInfo]) -> None:
    own = {file for revision in repo.revisions for file in revision.files}
    if not (going := own & files):
        return
    if going == own:
        # Scoped to this repository, since a duplicate of it has the same commits.
        commits = (revision.commit_hash for revision in repo.revisions)
        replace(hub, repos=frozenset({repo})).delete_revisions(*commits).execute()
    else:
        hub.delete_files(*going).execute()
    if left := [file.blob_path for file in going if file.file_path.exists()]:
        raise OSError(f"{left[0]} could not be deleted")  # The library only warns.


def _scan_hub_cache() -> HFCacheInfo:
    try:
        return scan_cache_dir()
    except CacheNotFound:
        return HFCacheInfo(0, frozenset(), frozenset(), [])
    except (OSError, ValueError) as error:
        raise LoadError(f"Cannot read the hub's cache: {summarize(error)}.") from error


def _holdings(hub: HFCacheInfo, cache_dir: str | os.PathLike[str] | None) -> dict[str, _Holdings]:
    holdings: dict[str, _Holdings] = defaultdict(_Holdings)
    for repo in (each for each in hub.repos if each.repo_type == "model"):
        for revision in repo.revisions:
            root = revision.snapshot_path
            files = {file.file_path.relative_to(root).as_posix(): file for file in revision.files}
            tags = {part: f":{each.tag}" for each in gguf_models(files) for part in each.parts}
            for name, file in files.items():
                holdings[repo.repo_id + tags.get(name, "")].files.append(file)
    for entry in cache_folder.entries(cache_folder.cache_directory(cache_dir)):
        if model := entry.read_model():
            holdings[model].entries.append(entry)
    return dict(sorted(holdings.items(), key=lambda item: item[0].casefold()))
