# The pods read these again as they change, so a new token restarts nothing.
apiVersion: v1
kind: ConfigMap
{{ include "reconciler.metadata" (dict "root" .) }}
data:
  {{- include "reconciler.ownFiles" . | fromYaml | toYaml | nindent 2 }}
