"""Ray's hook for choosing a replica. It is alpha, which is why Ray's minor version is pinned."""

import random
from typing import Any

from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica

from npu_server.cluster.prefixes import PrefixIndex


class PrefixRouter(RequestRouter):
    """It runs beside the ingress, and sees the `prefixes` that a call passes."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._index: PrefixIndex[ReplicaID] = PrefixIndex()

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        """Ray tries each inner list in turn."""
        shuffled = random.sample(candidate_replicas, len(candidate_replicas))  # To break ties.
        replicas = {each.replica_id: each for each in shuffled}
        loads = {each: self.replica_queue_len_cache.get(each) or 0 for each in replicas}
        keys = []
        if pending_request:
            pending_request.routing_context.should_backoff = True  # If all of them are full.
            keys = pending_request.kwargs.get("prefixes", [])
        return [[replicas[each]] for each in self._index.rank(keys, loads)]

    def on_request_routed(
        self, pending_request: PendingRequest, replica_id: ReplicaID, result: object
    ) -> None:
        self._index.record(pending_request.kwargs.get("prefixes", []), replica_id)
