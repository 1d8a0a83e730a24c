"""Several replicas on Ray Serve. Only this package imports Ray.

client -> ingress (keys, limits, logs) -> router -> replica (the engine, behind the same routes)
"""
