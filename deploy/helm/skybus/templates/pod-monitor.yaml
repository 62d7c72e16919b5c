{{- with .Values.metrics.podMonitor }}
{{- if .enabled }}
{{- if and $.Values.networkPolicy.enabled (not $.Values.networkPolicy.metricsFrom) }}
  {{- fail "With metrics.podMonitor, name Prometheus in networkPolicy.metricsFrom, or it is kept out." }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "skybus.name" $ }}
  labels: {{ merge (include "skybus.labels" $ | fromYaml) .labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "skybus.selector" $ | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      {{- if $.Values.tls.secret }}
      scheme: https
      tlsConfig: {{ toJson .tlsConfig }}
      {{- end }}
      # The names that the dashboards and rules expect.
      relabelings:
        - {targetLabel: job, replacement: skybus}
        - sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          regex: load-balancer
          targetLabel: job
          replacement: skybus-load-balancer
{{- end }}
{{- end }}
