{{- $agents := .Values.agents }}
{{- if and $agents.listen $agents.listenTokenSecret }}
{{- range $hook, $first := dict "pre-upgrade" (int $agents.replicas) "pre-rollback" (int $agents.replicas) "pre-delete" 0 }}
---
# Drains the agents from number {{ $first }} on, which are about to go for good. A pod cannot tell that from a restart.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $.Release.Name }}-drain-{{ $hook }}
  labels: {{ include "fedbandit.labels" (list $ "drain") | nindent 4 }}
  annotations:
    helm.sh/hook: {{ $hook }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    spec:
      {{- include "fedbandit.pod" $ | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: drain
          {{- include "fedbandit.container" (list $ "agent") | nindent 10 }}
          command: [sh, -c]
          args:
            - |
              # Only a pod that is ready has an address, so the search goes on past a few that have none.
              i={{ $first }} missing=0 drains=
              while [ $missing -lt 10 ]; do
                host="{{ $.Release.Name }}-agent-$i.{{ $.Release.Name }}-agent"
                if getent hosts "$host"; then
                  fedbandit drain "http://$host:8100" --wait {{ int $agents.drainSeconds }} & drains="$drains $!" missing=0
                else missing=$(expr $missing + 1); fi
                i=$(expr $i + 1)
              done
              for drain in $drains; do wait "$drain" || exit; done
          resources: {{ toJson $agents.resources }}
          env: [{name: FEDBANDIT_LISTEN_TOKEN_FILE, value: /secrets/listen/token}]
          volumeMounts: [{name: listen, mountPath: /secrets/listen, readOnly: true}]
      volumes: [{name: listen, secret: {secretName: {{ $agents.listenTokenSecret | quote }}}}]
{{- end }}
{{- end }}
