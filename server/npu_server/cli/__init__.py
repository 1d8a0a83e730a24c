"""The `npuserve` command."""

from npu_server.cli.commands import main

__all__ = ["main"]
