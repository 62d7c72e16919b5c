{{- $config := deepCopy .Values.config }}
{{- if .Values.jobs.enabled }}
  {{- $namespaces := include "skybus.jobNamespaces" . | fromYamlArray }}
  {{- $usual := dig "kubernetes" "namespace" (first $namespaces) $config }}
  {{- $chosen := dig "kubernetes" "context_configs" "in-cluster" "namespace" $usual $config }}
  {{- if not (has $chosen $namespaces) }}
    {{- fail (printf "config.kubernetes puts jobs in the namespace %s, which jobs.namespaces does not have." $chosen) }}
  {{- end }}
  {{- $own := dict "in-cluster" (dict "namespace" $chosen) }}
  {{- $config = mergeOverwrite $config (dict "kubernetes" (dict "context_configs" $own)) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "skybus.name" . }}-config
  labels: {{- include "skybus.labels" . | nindent 4 }}
data:
  {{- range $name, $text := .Values.configFiles }}
  {{ quote $name }}: {{ toJson $text }}
  {{- end }}
  config.yaml: | {{- toYaml $config | nindent 4 }}
