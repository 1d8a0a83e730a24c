# A Serve config file: for `serve run`, `serve deploy`, or a KubeRay RayService's serveConfigV2.
http_options:
  host: 0.0.0.0
  port: 8000
applications:
  - name: npuserve
    route_prefix: /
    import_path: npu_server.cluster.application:build
    # The keys of npuserve's config file, or `config: PATH`. It needs NPUSERVE_API_KEY on the
    # cluster's nodes, or else `api-key: KEY` or `allow-anyone: true` here.
    args:
      models: [HuggingFaceTB/SmolLM2-360M-Instruct]
      replicas: 2
      max-replicas: 8
      threads: 4
