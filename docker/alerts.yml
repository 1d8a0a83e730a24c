groups:
  - name: npuserve
    rules:
      - alert: NpuserveDown
        expr: up{job="npuserve"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer; read its log."

      # A server that comes back quickly after each crash never trips NpuserveDown.
      - alert: NpuserveRestarting
        expr: changes(process_start_time_seconds{job="npuserve"}[30m]) >= 3
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting; read its log, and check its memory."

      # Probes and scrapes would dilute the share.
      - alert: NpuserveServerErrors
        expr: |
          sum by (instance) (rate(npuserve_http_requests_total{route!~"/health|/metrics", status=~"5.."}[5m]))
            / sum by (instance) (rate(npuserve_http_requests_total{route!~"/health|/metrics"}[5m]))
            > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} answers over 5% of requests with a 5xx; read its log."

      # A stream that fails has already sent its 200.
      - alert: NpuserveModelErrors
        expr: |
          sum by (instance, model_name) (rate(npuserve_request_success_total{finished_reason="error"}[5m]))
            / sum by (instance, model_name) (rate(npuserve_request_success_total[5m]))
            > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model_name }} fails over 5% of its requests; read the log."

      - alert: NpuserveOverloaded
        expr: |
          sum by (instance) (rate(npuserve_http_requests_total{status="429"}[5m]))
            / sum by (instance) (rate(npuserve_http_requests_total{route!~"/health|/metrics"}[5m]))
            > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses over 1% of requests with a 429; add capacity."

      - alert: NpuserveQueueing
        expr: npuserve_num_requests_waiting > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The queue of {{ $labels.model_name }} does not empty; add capacity."

      - alert: NpuserveSlowFirstToken
        expr: histogram_quantile(0.95, rate(npuserve_time_to_first_token_seconds_bucket[5m])) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of requests to {{ $labels.model_name }} wait 10 s for a first token."

      - alert: NpuservePreempting
        expr: rate(npuserve_num_preemptions_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model_name }} keeps running out of KV blocks; raise --num-kv-blocks."

      - alert: NpuserveSlowTranscription
        expr: histogram_quantile(0.5, rate(npuserve_audio_real_time_factor_bucket[10m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model_name }} transcribes most recordings slower than they play."
