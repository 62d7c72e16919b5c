{{- $root := dict "root" . }}
{{- $process := .Values.defaults }}
{{- $name := printf "%s-admin" (include "skybus.name" .) }}
{{- $files := print (include "skybus.backendFiles" $root) (include "skybus.objectStoreFiles" $root) | fromYaml }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "skybus.labels" . | nindent 4 }}
  annotations: {{ toJson $process.serviceAccountAnnotations }}
automountServiceAccountToken: false
---
# It never runs by itself. `kubectl create job --from` makes of it a pod for `skybus admin`.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $name }}
  labels: {{- include "skybus.labels" . | nindent 4 }}
spec:
  suspend: true
  schedule: "@yearly"
  jobTemplate:
    spec:
      backoffLimit: 0
      ttlSecondsAfterFinished: 0
      template:
        metadata:
          labels:
            {{- include "skybus.labels" . | nindent 12 }}
            app.kubernetes.io/component: admin
            {{- with $process.podLabels }}{{ toYaml . | nindent 12 }}{{ end }}
          annotations: {{ toJson $process.podAnnotations }}
        spec:
          restartPolicy: Never
          serviceAccountName: {{ $name }}
          automountServiceAccountToken: false
          {{- include "skybus.pod" (dict "root" . "process" $process "files" $files) | nindent 10 }}
              command: [sleep, "86400"]
              envFrom: {{ toJson $process.envFrom }}
              env:
                {{- include "skybus.adminEnv" $root | indent 16 }}
                {{- include "skybus.objectStoreEnv" $root | indent 16 }}
                {{- include "skybus.extraEnv" $process | indent 16 }}
