{{- /*
Each is made once, by a hook that is left out once its Secret exists. So they are there before the
migration, and no upgrade, rollback or uninstall can change or remove one.
*/}}
{{- if not .Values.secrets.existing }}
{{- if not (lookup "v1" "ServiceAccount" .Release.Namespace "") }}
  {{- fail "The cluster cannot be read, as with `helm template` or Argo CD, so generated secrets would replace the ones in use. Set secrets.existing." }}
{{- end }}
{{- $suffixes := list "admin-token" "ssh-seed" }}
{{- range prepend .Values.secrets.otherKeyVersions .Values.secrets.keyVersion }}
  {{- $suffixes = append $suffixes (print "secret-key-" .) }}
{{- end }}
{{- range $service, $_ := include "skybus.schemas" . | fromYaml }}
  {{- $suffixes = append $suffixes (print "postgres-" $service) }}
{{- end }}
{{- range uniq $suffixes }}
{{- $name := printf "%s-%s" (include "skybus.name" $) . }}
{{- if not (lookup "v1" "Secret" $.Release.Namespace $name) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "skybus.labels" $ | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    # The default would first delete a Secret of this name.
    helm.sh/hook-delete-policy: hook-failed
immutable: true
data:
  value: {{ randAlphaNum 48 | b64enc }}
{{- end }}
{{- end }}
{{- end }}
