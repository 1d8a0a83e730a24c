"""What users type for a model on the hub: `owner/name`, with a GGUF `:tag` or an `@revision`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from npu_engine.errors import LoadError, summarize

_NAME = re.compile(
    r"(?:(?:https://)?(?:hf|huggingface)\.co/)?(?P<repo>(?:\w[\w.-]*/)?\w[\w.-]*)/?"
    r"(?::(?P<tag>[^\s:@]+))?(?:@(?P<revision>[^\s:@]+))?(?::(?P<late_tag>[^\s:@]+))?",
    re.ASCII,
)
# It becomes a path in the hub's cache.
_REVISION = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*")


@dataclass(frozen=True)
class HubName:
    repo: str
    tag: str | None = None
    revision: str | None = None

    @classmethod
    def parse(cls, name: str, revision: str | None = None) -> Self:
        parts = _NAME.fullmatch(name)
        if not parts or (parts["tag"] and parts["late_tag"]):
            raise LoadError(
                f"{name!r:.200} is not a folder, a file or a hub id such as owner/name; "
                "check the name."
            )
        tag = parts["tag"] or parts["late_tag"]
        if tag and "/" not in parts["repo"]:
            raise LoadError(
                f"{name} looks like a name in Ollama's registry, which npuserve does not use; "
                "give a hub id such as owner/name-GGUF:Q4_K_M, or the file on the FROM line of "
                f"`ollama show --modelfile {name}`."
            )
        if revision and parts["revision"] not in (None, revision):
            raise LoadError(f"{name} has a revision, and --revision names another; give only one.")
        revision = parts["revision"] or revision
        if revision is not None and not _REVISION.fullmatch(revision):
            raise LoadError(f"The revision {revision!r:.100} is not a branch, a tag or a commit.")
        return cls(parts["repo"], None if tag == "latest" else tag, revision)


def local_path(name: str) -> Path | None:
    """The path that a name means, even if nothing is there. None if it is meant for the hub."""
    try:
        path = Path(name).expanduser()
        is_file_name = name.lower().endswith(".gguf") and ":" not in name
        return path if path.exists() or name.startswith(("/", ".", "~")) or is_file_name else None
    except (OSError, RuntimeError) as error:  # The latter is for the home of an unknown user.
        raise LoadError(f"Cannot look for {name!r:.200}: {summarize(error)}.") from error
