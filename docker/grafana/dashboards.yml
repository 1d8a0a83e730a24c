apiVersion: 1
providers:
  - name: npuserve
    type: file
    options:
      path: /etc/grafana/dashboards
