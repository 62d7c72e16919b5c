apiVersion: 1
providers:
  - name: skybus
    type: file
    folder: Skybus
    options: {path: /etc/skybus/dashboards}
