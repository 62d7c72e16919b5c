apiVersion: 1
datasources:
  - name: Traces
    uid: traces
    type: jaeger
    access: proxy
    url: http://collector:16686
