{{- range include "resizelet.objects" (dict "root" $ "file" "namespace.yaml") | fromJsonArray }}
---
{{ toYaml . }}
{{- end }}
{{- range $name := include "resizelet.webhooks" (dict "root" $ "enabled" true) | fromJsonArray }}
  {{- range include "resizelet.objects" (dict "root" $ "file" (printf "%s.yaml" $name)) | fromJsonArray }}
    {{- $arguments := dict "root" $ "object" . "values" (get $.Values $name) }}
    {{- if eq .kind "Deployment" }}
      {{- include "resizelet.setDeployment" $arguments }}
    {{- else if hasSuffix "WebhookConfiguration" .kind }}
      {{- include "resizelet.setConfiguration" $arguments }}
    {{- end }}
---
{{ toYaml . }}
  {{- end }}
{{- end }}
