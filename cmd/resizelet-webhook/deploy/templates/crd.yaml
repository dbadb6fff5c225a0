{{- /* Helm never upgrades what is in crds/. As a template the CRD is upgraded, and the annotation keeps users' Autosizers. */}}
{{- if .Values.autosize.enabled }}
  {{- $crd := .Files.Get "autosizer-crd.yaml" | fromYaml }}
  {{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{ toYaml $crd }}
{{- end }}
