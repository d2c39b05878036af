{{- $server := .Values.server }}
{{- if $server.enabled }}
{{- if and (gt (int $server.replicas) 1) (not $server.databaseSecret) }}
{{- fail "replicas share a PostgreSQL database: set server.databaseSecret" }}
{{- end }}
{{- $admin := required "set server.adminTokenSecret to a Secret with the key `token`" $server.adminTokenSecret }}
{{- $secrets := dict "admin" $admin "database" $server.databaseSecret "tls" $server.tlsSecret "webhook" $server.webhookSecret }}
{{- $labels := include "fedbandit.labels" (list . "server") }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-server
  labels: {{ $labels | nindent 4 }}
spec:
  type: {{ $server.serviceType }}
  selector: {{ $labels | nindent 4 }}
  ports: [{name: api, port: 8000, targetPort: api}]
---
apiVersion: apps/v1
kind: {{ if $server.databaseSecret }}Deployment{{ else }}StatefulSet{{ end }}
metadata:
  name: {{ .Release.Name }}-server
  labels: {{ $labels | nindent 4 }}
spec:
  replicas: {{ int $server.replicas }}
  selector:
    matchLabels: {{ $labels | nindent 6 }}
  {{- if $server.databaseSecret }}
  # A release migrates the database as it starts, so no replica of the one before may still run.
  strategy: {type: Recreate}
  {{- else }}
  serviceName: {{ .Release.Name }}-server
  volumeClaimTemplates: {{ include "fedbandit.claim" $server.storage | nindent 4 }}
  {{- end }}
  template:
    metadata:
      labels: {{ $labels | nindent 8 }}
      annotations:
        fedbandit/experiment: {{ sha256sum .Values.experiment | quote }}
    spec:
      {{- include "fedbandit.pod" . | nindent 6 }}
      containers:
        - name: server
          {{- include "fedbandit.container" (list . "server") | nindent 10 }}
          args: [serve{{ if .Values.experiment }}, /etc/fedbandit/experiment.toml{{ end }}]
          ports: [{name: api, containerPort: 8000}]
          env:
            - {name: FEDBANDIT_ADMIN_TOKEN_FILE, value: /secrets/admin/token}
            {{- if $server.databaseSecret }}
            - {name: FEDBANDIT_DB_FILE, value: /secrets/database/url}
            {{- end }}
            {{- if $server.webhookSecret }}
            - {name: FEDBANDIT_WEBHOOK_FILE, value: /secrets/webhook/url}
            - {name: FEDBANDIT_WEBHOOK_SECRET_FILE, value: /secrets/webhook/secret}
            {{- end }}
            {{- if $server.tlsSecret }}
            - {name: FEDBANDIT_TLS_CERT, value: /secrets/tls/tls.crt}
            - {name: FEDBANDIT_TLS_KEY, value: /secrets/tls/tls.key}
            {{- end }}
            {{- include "fedbandit.env" $server.env | nindent 12 }}
          {{- include "fedbandit.probes" (list "api" (ternary "HTTP" "HTTPS" (empty $server.tlsSecret))) | nindent 10 }}
          resources: {{ toJson $server.resources }}
          volumeMounts: {{ include "fedbandit.mounts" $secrets | nindent 12 }}
      volumes:
        {{- include "fedbandit.volumes" (list . $secrets) | nindent 8 }}
        {{- if $server.databaseSecret }}
        - {name: data, emptyDir: {}}
        {{- end }}
{{- end }}
