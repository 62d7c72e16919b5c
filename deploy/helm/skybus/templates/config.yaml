apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "skybus.name" . }}-config
  labels: {{- include "skybus.labels" . | nindent 4 }}
data:
  {{- range $name, $text := .Values.configFiles }}
  {{ quote $name }}: {{ toJson $text }}
  {{- end }}
  config.yaml: | {{- toYaml .Values.config | nindent 4 }}
