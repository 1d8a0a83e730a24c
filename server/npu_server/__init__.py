"""npuserve's HTTP server and command line. Its interface is the routes and flags, not Python."""

__all__: list[str] = []
