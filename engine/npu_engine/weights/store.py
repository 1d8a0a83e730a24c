"""What models take on disk: downloads in the hub's cache, and entries in the compile cache."""

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from huggingface_hub import CachedFileInfo, HFCacheInfo, scan_cache_dir
from huggingface_hub.errors import CacheNotFound

from npu_engine.errors import LoadError, summarize
from npu_engine.weights import cache_folder
from npu_engine.weights.gguf_names import gguf_models
from npu_engine.weights.hub import hub_cache
from npu_engine.weights.hub_names import HubName, local_path


@dataclass(frozen=True)
class StoredModel:
    name: str  # A hub id, with its tag if it is a GGUF model; or a path.
    downloaded_bytes: int  # Of all its revisions.
    compiled_bytes: int  # Of all the settings that it was served with.


@dataclass
class _Holdings:
    repo_folder: Path | None = None  # In the hub's cache. A repository's GGUF models share it.
    files: list[CachedFileInfo] = field(default_factory=list)
    entries: list[cache_folder.Entry] = field(default_factory=list)

    def summary(self, name: str) -> StoredModel:
        blobs = {file.blob_path: file.size_on_disk for file in self.files}  # Revisions share them.
        if self.repo_folder and not blobs:
            with suppress(OSError):
                blobs = {path: path.stat().st_size for path in self.repo_folder.glob("blobs/*")}
        return StoredModel(name, sum(blobs.values()), sum(entry.nbytes for entry in self.entries))

    @property
    def is_only_settings(self) -> bool:
        """As `plan` leaves, and tools that read a tokenizer or another format."""
        has_weights = any(file.file_name.endswith((".safetensors", ".gguf")) for file in self.files)
        return bool(self.files) and not (has_weights or self.entries)


def stored_models(cache_dir: str | os.PathLike[str] | None = None) -> list[StoredModel]:
    """Those that are compiled, or whose weights are downloaded."""
    holdings = _holdings(_scan_hub_cache(), cache_dir)
    models = [held.summary(name) for name, held in holdings.items() if not held.is_only_settings]
    return [model for model in models if model.downloaded_bytes or model.compiled_bytes]


def remove_model(model: str, cache_dir: str | os.PathLike[str] | None = None) -> list[StoredModel]:
    """Removes a model from both caches, and says what went. A user's own files are never touched.

    A hub id with no tag stands for the whole repository.
    """
    hub = _scan_hub_cache()
    holdings = _holdings(hub, cache_dir)
    wanted = (model if model in holdings else _stored_name(model)).casefold()
    names = [n for n in holdings if wanted in (n.casefold(), n.partition(":")[0].casefold())]
    if not names:
        raise LoadError(f"Nothing is stored for {model}; see `npuserve list`.")
    removed = [holdings[name].summary(name) for name in names]
    going = [holdings.pop(name) for name in names]
    still_used = {held.repo_folder for held in holdings.values()}
    folders = frozenset(filter(None, {held.repo_folder for held in going} - still_used))
    files = [file for held in going if held.repo_folder in still_used for file in held.files]
    try:
        replace(hub.delete_files(*files), repos=folders).execute()
        if left := next(filter(Path.exists, folders), None):  # The library only warns.
            raise OSError(f"{left} could not be deleted")
        for entry in (entry for held in going for entry in held.entries):
            entry.path.unlink(missing_ok=True)
    except OSError as error:
        raise LoadError(f"Cannot remove {model}: {summarize(error)}.") from error
    cache_folder.remove_leftovers(cache_folder.cache_directory(cache_dir))
    return removed


def _stored_name(model: str) -> str:
    if path := local_path(model):
        return str(path.resolve())
    name = HubName.parse(model)
    if name.revision:
        raise LoadError(f"All revisions are removed together; leave out @{name.revision}.")
    return name.repo + (f":{name.tag}" if name.tag else "")


def _scan_hub_cache() -> HFCacheInfo:
    try:
        return scan_cache_dir(hub_cache())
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
                held = holdings[repo.repo_id + tags.get(name, "")]
                held.repo_folder = repo.repo_path
                held.files.append(file)
    # The scan finds no files in a repository that is damaged, or whose first download was killed.
    for folder in {*hub_cache().glob("models--*/")} - {h.repo_folder for h in holdings.values()}:
        holdings[folder.name.removeprefix("models--").replace("--", "/")].repo_folder = folder
    for entry in cache_folder.entries(cache_folder.cache_directory(cache_dir)):
        if model := entry.read_model():
            holdings[model].entries.append(entry)
    return dict(sorted(holdings.items(), key=lambda item: item[0].casefold()))
