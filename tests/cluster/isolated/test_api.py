"""The API's own tests, against two replicas, but for those that reach into the server's process."""

import inspect

from tests.server import test_chat, test_completions, test_errors, test_operations

chat, complete = test_chat.chat, test_completions.complete  # Fixtures.

for module in (test_chat, test_completions, test_errors, test_operations):
    for name, value in vars(module).items():
        if name.startswith("test_"):
            needs = inspect.signature(value).parameters.keys()
            if "server" in needs and "monkeypatch" not in needs:
                globals()[f"{module.__name__.rpartition('.')[2]}_{name}"] = value
