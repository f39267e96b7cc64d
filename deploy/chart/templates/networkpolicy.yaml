{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "reconciler.metadata" (dict "root" $) }}
spec:
  podSelector:
    matchLabels:
      {{- include "reconciler.selector" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: http}]
      from: {{ .from | default (list (dict "podSelector" dict)) | toJson }}
    {{- with .metricsFrom }}
    - ports: [{port: admin}]
      from: {{ toJson . }}
    {{- end }}
  {{- with .egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
