apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-experiment
data:
  experiment.toml: {{ toJson .Values.experiment }}
