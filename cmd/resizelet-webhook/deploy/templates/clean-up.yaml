{{- /* It runs when the webhooks have lost their rights, so none can write again what it removes. */}}
{{- define "resizelet.hook" -}}
name: resizelet-clean-up-{{ .when }}
annotations:
  helm.sh/hook: post-{{ .when }}
  helm.sh/hook-weight: {{ quote .weight }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- $namespace := .Release.Namespace }}
{{- /* A webhook that is off may be installed from its manifest. Only one of this release is being removed. */}}
{{- $switchedOff := list }}
{{- range include "resizelet.webhooks" (dict "root" $ "enabled" false) | fromJsonArray }}
  {{- $deployment := lookup "apps/v1" "Deployment" $namespace (printf "resizelet-%s" .) }}
  {{- if eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $deployment) $.Release.Name }}
    {{- $switchedOff = append $switchedOff . }}
  {{- end }}
{{- end }}
{{- $enabled := include "resizelet.webhooks" (dict "root" $ "enabled" true) | fromJsonArray }}

{{- range $when, $names := dict "delete" (without $enabled "keep") "upgrade" (without $switchedOff "keep") }}
{{- if and $.Values.cleanUp $names }}
{{- $name := printf "resizelet-clean-up-%s" $when }}
{{- $first := include "resizelet.hook" (dict "when" $when "weight" 0) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- nindent 2 $first }}
  namespace: {{ quote $namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- nindent 2 $first }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list{{ if has "downscale" $names }}, patch{{ end }}]}
  {{- if has "autosize" $names }}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- nindent 2 $first }}
  namespace: {{ quote $namespace }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, delete]}
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  {{- nindent 2 $first }}
  {{- if eq . "Role" }}
  namespace: {{ quote $namespace }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $namespace }}}
{{- end }}
{{- /* Its pod is confined as a webhook's is. */}}
{{- $spec := dict }}
{{- range include "resizelet.objects" (dict "root" $ "file" "keep.yaml") | fromJsonArray }}
  {{- if eq .kind "Deployment" }}
    {{- $container := pick (first .spec.template.spec.containers) "name" "resources" "securityContext" }}
    {{- $_ := set $container "args" (list "--clean-up" (printf "--serve=%s" (join "," $names)) (printf "--namespace=%s" $namespace)) }}
    {{- $spec = dict "containers" (list $container) "securityContext" .spec.template.spec.securityContext "serviceAccountName" $name "restartPolicy" "OnFailure" }}
  {{- end }}
{{- end }}
{{- include "resizelet.setPod" (dict "root" $ "spec" $spec) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "resizelet.hook" (dict "when" $when "weight" 1) | nindent 2 }}
  namespace: {{ quote $namespace }}
spec:
  template:
    {{- with $.Values.podAnnotations }}
    metadata:
      annotations: {{ toJson . }}
    {{- end }}
    spec:
      {{- toYaml $spec | nindent 6 }}
{{- end }}
{{- end }}
