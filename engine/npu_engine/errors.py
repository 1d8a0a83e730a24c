"""What can go wrong. Every message names the cause, and is fit to show to a user."""


class EngineError(Exception):
    """The base of the engine's errors."""


class LoadError(EngineError):
    """A model cannot be served as asked. The message is one line and gives the remedy."""


class DeviceError(EngineError):
    """A call broke one of the device's rules."""


class OutOfMemoryError(DeviceError):
    """An allocation would pass the device's memory."""


class GenerationError(EngineError):
    """An accepted request could not be finished."""


class EngineStoppedError(GenerationError):
    """The engine was closed, or has failed for good."""


class OverloadedError(EngineError):
    """The queue is full. The same request may succeed later."""


class InvalidRequestError(EngineError):
    """A request that can never succeed. `param` names the field at fault."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class ContextLengthError(InvalidRequestError):
    """The prompt and the tokens asked for exceed the model's context."""

    def __init__(self, context: int, detail: str, param: str) -> None:
        # LiteLLM recognizes the error by these opening words.
        super().__init__(
            f"This model's maximum context length is {context} tokens. However, {detail}.", param
        )


class UnknownModelError(InvalidRequestError):
    """No model is served under the name."""


def summarize(error: BaseException | str) -> str:
    """Another library's error, on one line."""
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
