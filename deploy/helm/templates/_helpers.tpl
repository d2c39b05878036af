{{/* Takes a list: the root context, and "server" or "agent". */}}
{{- define "fedbandit.labels" -}}
app.kubernetes.io/name: fedbandit
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "fedbandit.pod" -}}
automountServiceAccountToken: false
# Kubernetes would otherwise set variables such as FEDBANDIT_PORT for a Service of that name.
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Takes a list: the root context, and "server" or "agent". */}}
{{- define "fedbandit.container" -}}
{{- $image := (first .).Values.image }}
{{- $name := ternary $image.agentName "" (eq (last .) "agent") | default $image.name -}}
image: {{ required "set image.name to the image that you built from deploy/Dockerfile" $name | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes a list: the port's name, and HTTP or HTTPS. */}}
{{- define "fedbandit.probes" -}}
startupProbe:
  httpGet: {path: /livez, port: {{ first . }}, scheme: {{ last . }}}
  periodSeconds: 2
  failureThreshold: 150
livenessProbe:
  httpGet: {path: /livez, port: {{ first . }}, scheme: {{ last . }}}
  timeoutSeconds: 5
readinessProbe:
  httpGet: {path: /readyz, port: {{ first . }}, scheme: {{ last . }}}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{- define "fedbandit.env" -}}
- {name: FEDBANDIT_LOG_JSON, value: "true"}
{{- range $name, $value := . }}
- {name: {{ $name | quote }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}}
{{- end }}
{{- end }}

{{/* Takes a map from a folder's name under /secrets to a Secret's name, which may be empty. */}}
{{- define "fedbandit.mounts" -}}
- {name: data, mountPath: /data}
- {name: tmp, mountPath: /tmp}
- {name: experiment, mountPath: /etc/fedbandit, readOnly: true}
{{- range $name, $secret := . }}
{{- if $secret }}
- {name: {{ $name }}, mountPath: /secrets/{{ $name }}, readOnly: true}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes a list: the root context, and that same map. */}}
{{- define "fedbandit.volumes" -}}
- {name: tmp, emptyDir: {}}
- {name: experiment, configMap: {name: {{ (first .).Release.Name }}-experiment}}
{{- range $name, $secret := last . }}
{{- if $secret }}
- {name: {{ $name }}, secret: {secretName: {{ $secret | quote }}}}
{{- end }}
{{- end }}
{{- end }}

{{- define "fedbandit.claim" -}}
- metadata: {name: data}
  spec:
    accessModes: [ReadWriteOnce]
    {{- with .className }}
    storageClassName: {{ . | quote }}
    {{- end }}
    resources: {requests: {storage: {{ .size | quote }}}}
{{- end }}
