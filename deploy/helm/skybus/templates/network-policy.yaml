{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- /* The services talk only to Postgres and NATS, never to each other. */}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "skybus.name" $ }}
  labels: {{- include "skybus.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "skybus.selector" $ | nindent 6 }}
  policyTypes: [Ingress]
  {{- with .metricsFrom }}
  ingress:
    - {ports: [{port: 46591}], from: {{ toJson . }}}
  {{- end }}
{{- $first := include "skybus.firstPort" $ | int }}
{{- $endpoints := dict "port" $first "endPort" (add $first $.Values.loadBalancer.ports -1) }}
{{- range $name, $rule := dict "gateway" (list (dict "port" 46590) .gatewayFrom) "load-balancer" (list $endpoints .endpointsFrom) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "skybus.name" $ }}-{{ $name }}
  labels: {{- include "skybus.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "skybus.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $name }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{{ first $rule | toJson }}]
      {{- with last $rule }}
      from: {{ toJson . }}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
