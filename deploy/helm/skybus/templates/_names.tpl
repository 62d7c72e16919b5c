{{/* It leaves room for the longest suffix within 63 characters. */}}
{{- define "skybus.name" -}}
{{ ternary .Release.Name (printf "%s-skybus" .Release.Name) (contains "skybus" .Release.Name) | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "skybus.selector" -}}
app.kubernetes.io/name: skybus
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "skybus.labels" -}}
{{ include "skybus.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* job-controller gives JOB_CONTROLLER. */}}
{{- define "skybus.upper" -}}
{{ . | upper | replace "-" "_" }}
{{- end }}

{{/* The services that have a schema, each with its name. */}}
{{- define "skybus.schemas" -}}
gateway: gateway
optimizer: optimizer
provisioner: provisioner
job-controller: jobs
serve-controller: serve
log-aggregator: logs
billing: billing
alerts: alerts
{{- end }}

{{/* Each Deployment's settings, by name. `runs` lists its services. */}}
{{- define "skybus.processes" -}}
{{- $guests := list }}
{{- range .Values.services }}
  {{- $guests = concat $guests (.alsoRuns | default list) }}
{{- end }}
{{- if ne (len $guests) (len (uniq $guests)) }}
  {{- fail "A service is under `alsoRuns` twice." }}
{{- end }}
{{- $processes := dict }}
{{- range $name, $own := .Values.services }}
  {{- if not (has $name $guests) }}
    {{- $runs := dict "runs" (prepend ($own.alsoRuns | default list) $name) }}
    {{- $_ := set $processes $name (mergeOverwrite (deepCopy $.Values.defaults) $own $runs) }}
  {{- else if $own }}
    {{- fail (printf "services.%s has settings, but it is under an `alsoRuns` and has no pods." $name) }}
  {{- end }}
{{- end }}
{{- toYaml $processes }}
{{- end }}

{{- define "skybus.jobNamespaces" -}}
{{- $names := .Values.jobs.namespaces | default (list (printf "%s-jobs" .Release.Namespace)) }}
{{- if has .Release.Namespace $names }}
  {{- fail "jobs.namespaces must not have the release's own: a job there could mount the server's secrets." }}
{{- end }}
{{- toYaml $names }}
{{- end }}

{{- define "skybus.firstPort" -}}
{{ dig "serve" "first_port" 30001 .Values.config | int }}
{{- end }}
