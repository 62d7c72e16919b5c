{{- /* No Service has the port of /metrics, which needs no token. */}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "skybus.name" . }}-gateway
  labels: {{- include "skybus.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.gateway.service.annotations }}
spec:
  type: {{ .Values.gateway.service.type }}
  selector:
    {{- include "skybus.selector" . | nindent 4 }}
    app.kubernetes.io/component: gateway
  ports:
    {{- $protocol := empty .Values.tls.secret | ternary "http" "https" }}
    - {name: {{ $protocol }}, appProtocol: {{ $protocol }}, port: 46590, targetPort: api}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "skybus.name" . }}-load-balancer
  labels: {{- include "skybus.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.loadBalancer.service.annotations }}
spec:
  type: {{ .Values.loadBalancer.service.type }}
  selector:
    {{- include "skybus.selector" . | nindent 4 }}
    app.kubernetes.io/component: load-balancer
  ports:
    {{- range until (int .Values.loadBalancer.ports) }}
    {{- $port := add (include "skybus.firstPort" $) . }}
    {{- if eq $port 46591 }}{{ fail "The endpoints' ports must not include 46591, which has /metrics." }}{{ end }}
    - {name: endpoint-{{ $port }}, port: {{ $port }}}
    {{- end }}
