{{- with .Values.ingress }}
{{- if .host }}
{{- /* By default ingress-nginx cuts off uploads at 1 MiB, and quiet streams after a minute. */}}
{{- $nginx := dict "proxy-body-size" "0" "proxy-buffering" "off" "proxy-request-buffering" "off" "proxy-read-timeout" "3600" "proxy-send-timeout" "3600" }}
{{- if $.Values.tls.secret }}{{ $_ := set $nginx "backend-protocol" "HTTPS" }}{{ end }}
{{- $annotations := dict }}
{{- range $key, $value := $nginx }}
  {{- $_ := set $annotations (print "nginx.ingress.kubernetes.io/" $key) $value }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "skybus.name" $ }}
  labels: {{- include "skybus.labels" $ | nindent 4 }}
  annotations: {{ mergeOverwrite $annotations .annotations | toJson }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tlsSecret }}
  tls:
    - {hosts: [{{ quote .host }}], secretName: {{ quote .tlsSecret }}}
  {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "skybus.name" $ }}-gateway, port: {number: 46590}}
{{- end }}
{{- end }}
