apiVersion: 1
providers:
  - name: gpuyard
    type: file
    options:
      path: /etc/grafana/dashboards
