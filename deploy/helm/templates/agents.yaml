{{- $agents := .Values.agents }}
{{- if gt (int $agents.replicas) 0 }}
{{- $_ := required "agents need a file: --set-file experiment=FILE" .Values.experiment }}
{{- $token := required "set agents.tokenSecret to a Secret with the key `token`" $agents.tokenSecret }}
{{- $secrets := dict "enrolment" $token "ca" $agents.caSecret }}
{{- if $agents.listen }}
{{- $_ := set $secrets "listen" (required "set agents.listenTokenSecret to a Secret with the key `token`" $agents.listenTokenSecret) }}
{{- end }}
{{- $own := printf "http%s://%s-server:8000" (ternary "" "s" (empty .Values.server.tlsSecret)) .Release.Name }}
{{- $address := required "set agents.server to the server's address" (default (ternary $own "" .Values.server.enabled) $agents.server) }}
{{- $labels := include "fedbandit.labels" (list . "agent") }}
# Headless: a reward must reach the agent that decided, so an application names one pod.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-agent
  labels: {{ $labels | nindent 4 }}
spec:
  clusterIP: None
  selector: {{ $labels | nindent 4 }}
  ports: [{name: decisions, port: 8100}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-agent
  labels: {{ $labels | nindent 4 }}
spec:
  replicas: {{ int $agents.replicas }}
  serviceName: {{ .Release.Name }}-agent
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{ $labels | nindent 6 }}
  volumeClaimTemplates: {{ include "fedbandit.claim" $agents.storage | nindent 4 }}
  template:
    metadata:
      labels: {{ $labels | nindent 8 }}
      annotations:
        fedbandit/experiment: {{ sha256sum .Values.experiment | quote }}
    spec:
      {{- include "fedbandit.pod" . | nindent 6 }}
      containers:
        - name: agent
          {{- include "fedbandit.container" (list . "agent") | nindent 10 }}
          args: [agent, /etc/fedbandit/experiment.toml]
          env:
            - {name: FEDBANDIT_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: FEDBANDIT_SITE, value: {{ default .Release.Name $agents.site | quote }}}
            - {name: FEDBANDIT_SERVER, value: {{ $address | quote }}}
            - {name: FEDBANDIT_TOKEN_FILE, value: /secrets/enrolment/token}
            {{- if $agents.caSecret }}
            - {name: FEDBANDIT_CA, value: /secrets/ca/ca.crt}
            {{- end }}
            {{- if $agents.listen }}
            - {name: FEDBANDIT_LISTEN, value: "0.0.0.0:8100"}
            - {name: FEDBANDIT_LISTEN_TOKEN_FILE, value: /secrets/listen/token}
            {{- else }}
            - {name: FEDBANDIT_STAY, value: "true"}
            {{- end }}
            {{- include "fedbandit.env" $agents.env | nindent 12 }}
          {{- if $agents.listen }}
          ports: [{name: decisions, containerPort: 8100}]
          {{- include "fedbandit.probes" (list "decisions" "HTTP") | nindent 10 }}
          {{- end }}
          resources: {{ toJson $agents.resources }}
          volumeMounts: {{ include "fedbandit.mounts" $secrets | nindent 12 }}
      volumes: {{ include "fedbandit.volumes" (list . $secrets) | nindent 8 }}
{{- end }}
