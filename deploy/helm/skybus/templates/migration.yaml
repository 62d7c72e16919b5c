{{- $root := dict "root" . }}
{{- $process := .Values.defaults }}
# Makes the roles, schemas and streams, and migrates. If it fails, no running pod is touched.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "skybus.name" . }}-migration
  labels: {{- include "skybus.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0 # It waits out an outage by itself.
  activeDeadlineSeconds: {{ int .Values.migration.deadlineSeconds }}
  template:
    metadata:
      labels:
        {{- include "skybus.labels" . | nindent 8 }}
        app.kubernetes.io/component: migration
        {{- with $process.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations: {{ toJson $process.podAnnotations }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "skybus.pod" (dict "root" . "process" $process "files" (include "skybus.backendFiles" $root | fromYaml)) | nindent 6 }}
          command: [skybus, run, init]
          envFrom: {{ toJson $process.envFrom }}
          env:
            {{- include "skybus.adminEnv" $root | indent 12 }}
            {{- include "skybus.extraEnv" $process | indent 12 }}
