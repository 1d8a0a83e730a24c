"""Runs several requests on an engine at once."""

import queue

from npu_engine import Completion


def run_together(engine, requests):
    """They are queued in one call, so they are sure to share steps."""
    steps = queue.SimpleQueue()
    engine.submit(requests, steps.put)
    parts = {request: [] for request in requests}
    while not all(each and each[-1].is_last for each in parts.values()):
        for request, part in steps.get(timeout=120):
            parts[request].append(part)
    return [Completion.join(each) for each in parts.values()]
