"""npuserve's engine: models on an emulated NPU, with no HTTP. Start with `Engine`.

`public.py` lists the names. Each is imported when it is first asked for, since PyTorch takes
seconds and listing what is on disk does not need it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_WITHOUT_TORCH = {
    "EngineError": "errors",
    "remove_model": "weights.store",
    "stored_models": "weights.store",
}

if TYPE_CHECKING:
    from npu_engine.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name == "__all__" or not name.startswith("_"):
            module = import_module(f"{__name__}.{_WITHOUT_TORCH.get(name, 'public')}")
            if hasattr(module, name):
                return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals(), *__getattr__("__all__")]
