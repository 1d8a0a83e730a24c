"""`npuserve chat`."""

from npu_server.cli.chat.command import add_arguments, run

__all__ = ["add_arguments", "run"]
