{{- /*
The pods read these again as they change, so a new token restarts nothing. Each file has a ConfigMap of its own:
an old pod would lose a key that an upgrade takes out, but it keeps the files of a ConfigMap that is gone.
*/ -}}
{{- range $option, $text := include "reconciler.ownFiles" . | fromYaml }}
---
apiVersion: v1
kind: ConfigMap
{{ include "reconciler.metadata" (dict "root" $ "suffix" (print "-" $option)) }}
data:
  {{- dict $option $text | toYaml | nindent 2 }}
{{- end }}
