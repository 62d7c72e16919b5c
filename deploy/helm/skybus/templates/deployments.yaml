{{- $root := dict "root" . }}
{{- $values := .Values }}
{{- $scheme := empty .Values.tls.secret | ternary "HTTP" "HTTPS" }}
{{- range $name, $process := include "skybus.processes" . | fromYaml }}
{{- $fullName := printf "%s-%s" (include "skybus.name" $) $name }}
{{- $selector := set (include "skybus.selector" $ | fromYaml) "app.kubernetes.io/component" $name }}
{{- $labels := merge (include "skybus.labels" $ | fromYaml) $selector }}
{{- $takesCalls := has $name (list "gateway" "load-balancer") }}
{{- $storesObjects := ne (len $process.runs) (len (without $process.runs "gateway" "optimizer" "provisioner" "log-aggregator")) }}
{{- $envFrom := $process.envFrom }}
{{- $env := deepCopy $process.env }}
{{- if and (eq $name "gateway") (not (hasKey $env "SKYBUS_STOP_SECONDS")) }}
  {{- $_ := set $env "SKYBUS_STOP_SECONDS" "15" }}
{{- end }}

{{- $files := include "skybus.backendFiles" $root | fromYaml }}
{{- $_ := set $files "config" (dict "configMap" (dict "name" (print (include "skybus.name" $) "-config"))) }}
{{- $secrets := dict "tls" $values.tls.secret }}
{{- if $storesObjects }}
  {{- $files = merge $files (include "skybus.objectStoreFiles" $root | fromYaml) }}
{{- end }}
{{- if eq $name "provisioner" }}
  {{- $_ := set $secrets "providers" $values.providers.filesSecret }}
  {{- with $values.providers.envSecret }}
    {{- $envFrom = append $envFrom (dict "secretRef" (dict "name" .)) }}
  {{- end }}
{{- end }}
{{- range $folder, $secret := $secrets }}
  {{- if $secret }}{{ $_ := set $files $folder (dict "secret" (dict "secretName" $secret)) }}{{ end }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $fullName }}
  labels: {{ toJson $labels }}
  annotations: {{ toJson $process.serviceAccountAnnotations }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $fullName }}
  labels: {{ toJson $labels }}
spec:
  replicas: {{ $values.stopped | ternary 0 (int $process.replicas) }}
  selector:
    matchLabels: {{ toJson $selector }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {{ merge (dict) $labels $process.podLabels | toJson }}
      annotations:
        # A few settings are read only as a process starts.
        checksum/config: {{ list $values.config $values.configFiles | toJson | sha256sum }}
        {{- with $process.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $fullName }}
      automountServiceAccountToken: {{ and (eq $name "provisioner") $values.jobs.enabled }}
      terminationGracePeriodSeconds: {{ add 30 $process.drainSeconds (int $env.SKYBUS_STOP_SECONDS) }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {{ toJson $selector }}}
          matchLabelKeys: [pod-template-hash]
        {{- end }}
      {{- include "skybus.pod" (dict "root" $ "process" $process "files" $files) | nindent 6 }}
          command: {{ concat (list "skybus" "run") $process.runs | toJson }}
          ports:
            - {name: metrics, containerPort: 46591}
            {{- if eq $name "gateway" }}
            - {name: api, containerPort: 46590}
            {{- end }}
          startupProbe:
            httpGet: {path: /readyz, port: metrics, scheme: {{ $scheme }}}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            {{- /* While NATS is down the gateway still takes requests, and says what is wrong. */}}
            httpGet: {path: {{ eq $name "gateway" | ternary "/healthz" "/readyz" }}, port: metrics, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 4 # Longer than NATS takes to elect a leader.
          {{- if and $takesCalls $process.drainSeconds }}
          lifecycle:
            preStop:
              exec: {command: [sleep, "{{ int $process.drainSeconds }}"]}
          {{- end }}
          envFrom: {{ toJson $envFrom }}
          env:
            - {name: SKYBUS_CONFIG, value: /etc/skybus/config/config.yaml}
            - name: SKYBUS_INSTANCE
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- if eq $name "gateway" }}
            - {name: SKYBUS_LISTEN, value: "0.0.0.0:46590"}
            - {name: SKYBUS_METRICS_LISTEN, value: "0.0.0.0:46591"}
            {{- include "skybus.gatewayEnv" $root | indent 12 }}
            {{- else }}
            - {name: SKYBUS_LISTEN, value: "0.0.0.0:46591"}
            {{- end }}
            {{- if $files.tls }}
            - {name: SKYBUS_TLS_CERT_FILE, value: /etc/skybus/tls/tls.crt}
            - {name: SKYBUS_TLS_KEY_FILE, value: /etc/skybus/tls/tls.key}
            {{- end }}
            {{- if eq $name "load-balancer" }}
            - {name: SKYBUS_SERVE_HOST, value: 0.0.0.0}
            {{- end }}
            {{- if eq $name "provisioner" }}
            {{- include "skybus.ownSecret" (dict "root" $ "name" "SKYBUS_PROVIDER_SSH_SEED" "suffix" "ssh-seed") | indent 12 }}
            {{- if $values.jobs.enabled }}
            - name: SKYBUS_PROVIDER_KUBERNETES_NAMESPACE
              value: {{ include "skybus.jobNamespaces" $ | fromYamlArray | first | quote }}
            {{- end }}
            {{- end }}
            {{- range $process.runs }}
            {{- include "skybus.natsEnv" (dict "root" $ "user" .) | indent 12 }}
            {{- if ne . "load-balancer" }}
            {{- include "skybus.databaseEnv" (dict "root" $ "service" .) | indent 12 }}
            {{- end }}
            {{- end }}
            {{- include "skybus.natsSettings" $root | indent 12 }}
            {{- if $storesObjects }}
            {{- include "skybus.objectStoreEnv" $root | indent 12 }}
            {{- end }}
            {{- include "skybus.extraEnv" (dict "env" $env) | indent 12 }}
{{- if gt (int $process.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $fullName }}
  labels: {{ toJson $labels }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ toJson $selector }}
{{- end }}
{{- end }}
