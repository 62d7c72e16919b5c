{{/*
What every pod has, ending with the start of its one container. It takes `root`, `process` (the
settings) and `files` (volumes, by their folder in /etc/skybus).
*/}}
{{- define "skybus.pod" -}}
{{- $image := .root.Values.image -}}
# A Service called skybus-gateway would else put SKYBUS_GATEWAY_PORT among the settings.
enableServiceLinks: false
# The pause container is then process 1, and reaps what ssh leaves.
shareProcessNamespace: true
securityContext: {{ toJson .process.podSecurityContext }}
{{- range $key, $value := pick .process "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- with $image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
volumes:
  - {name: scratch, emptyDir: {}}
  {{- range $name, $source := .files }}
  - {{ merge (dict "name" $name) $source | toJson }}
  {{- end }}
  {{- range .process.volumes }}
  - {{ toJson . }}
  {{- end }}
containers:
  - name: skybus
    image: "{{ $image.repository }}:{{ $image.tag | default .root.Chart.AppVersion }}"
    imagePullPolicy: {{ $image.pullPolicy }}
    terminationMessagePolicy: FallbackToLogsOnError
    resources: {{ toJson .process.resources }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    volumeMounts:
      - {name: scratch, subPath: tmp, mountPath: /tmp}
      - {name: scratch, subPath: user, mountPath: /home/skybus}
      - {name: scratch, subPath: state, mountPath: /var/lib/skybus}
      {{- range $name, $_ := .files }}
      - {name: {{ $name }}, mountPath: /etc/skybus/{{ $name }}, readOnly: true}
      {{- end }}
      {{- range .process.volumeMounts }}
      - {{ toJson . }}
      {{- end }}
{{- end }}

{{- define "skybus.extraEnv" }}
{{- range $name, $value := .env }}
- {name: {{ quote $name }}, value: {{ quote $value }}}
{{- end }}
{{- end }}
