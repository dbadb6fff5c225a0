{{/* The names of the webhooks whose "enabled" has a value, as a JSON array. */}}
{{- define "resizelet.webhooks" -}}
  {{- $names := list -}}
  {{- range list "quota" "downscale" "autosize" "keep" -}}
    {{- if eq (get $.root.Values .).enabled $.enabled -}}
      {{- $names = append $names . -}}
    {{- end -}}
  {{- end -}}
  {{- toJson $names -}}
{{- end -}}

{{/*
The objects of a manifest in the release's namespace, as a JSON array. Helm makes the
namespace, and with cert-manager no webhook needs rights to keep a certificate.
*/}}
{{- define "resizelet.objects" -}}
  {{- $objects := list -}}
  {{- range splitList "\n---\n" (.root.Files.Get .file | replace "\r\n" "\n") -}}
    {{- $object := fromYaml . -}}
    {{- if not $object.kind -}}
      {{- fail (printf "%s cannot be read: %v" $.file $object.Error) -}}
    {{- end -}}
    {{- if not (or (eq $object.kind "Namespace") (and $.root.Values.certManager.enabled (hasSuffix "-certificate" $object.metadata.name))) -}}
      {{- $objects = append $objects $object -}}
    {{- end -}}
  {{- end -}}
  {{- toJson $objects | replace "resizelet-system" .root.Release.Namespace -}}
{{- end -}}

{{/* Changes a pod's spec by the values that hold for all pods. */}}
{{- define "resizelet.setPod" -}}
  {{- $_ := merge (unset (first .spec.containers) "image") (pick .root.Values "image" "imagePullPolicy") -}}
  {{- $_ = unset .spec "priorityClassName" -}}
  {{- range $key, $value := pick .root.Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" -}}
    {{- if $value -}}
      {{- $_ = set $.spec $key $value -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{/* Changes a webhook's Deployment by its values. */}}
{{- define "resizelet.setDeployment" -}}
  {{- $pod := .object.spec.template -}}
  {{- $container := first $pod.spec.containers -}}
  {{- include "resizelet.setPod" (dict "root" .root "spec" $pod.spec) -}}
  {{- $_ := mergeOverwrite .object.spec (pick .values "replicas") -}}
  {{- $_ = mergeOverwrite $container (pick .values "resources") -}}
  {{- with .root.Values.podAnnotations -}}
    {{- $_ = set $pod.metadata "annotations" . -}}
  {{- end -}}
  {{- $args := $container.args -}}
  {{- $volumes := concat ($pod.spec.volumes | default list) (.values.volumes | default list) -}}
  {{- $mounts := concat ($container.volumeMounts | default list) (.values.volumeMounts | default list) -}}
  {{- if .root.Values.certManager.enabled -}}
    {{- $args = concat (without $args "--tls-self-signed") (list "--tls-cert-file=/tls/tls.crt" "--tls-private-key-file=/tls/tls.key") -}}
    {{- $volumes = concat $volumes (list (dict "name" "tls" "secret" (dict "secretName" (printf "%s-tls" .object.metadata.name)))) -}}
    {{- $mounts = concat $mounts (list (dict "name" "tls" "mountPath" "/tls" "readOnly" true)) -}}
  {{- end -}}
  {{- $_ = set $container "args" (concat $args (.values.args | default list)) -}}
  {{- with $volumes -}}
    {{- $_ = set $pod.spec "volumes" . -}}
  {{- end -}}
  {{- with $mounts -}}
    {{- $_ = set $container "volumeMounts" . -}}
  {{- end -}}
{{- end -}}

{{/* Changes a webhook's configuration by its values. It never sets caBundle, so no upgrade resets that. */}}
{{- define "resizelet.setConfiguration" -}}
  {{- range .object.webhooks -}}
    {{- $_ := mergeOverwrite . (pick $.values "failurePolicy" "timeoutSeconds") -}}
  {{- end -}}
  {{- if .root.Values.certManager.enabled -}}
    {{- $_ := set .object.metadata "annotations" (dict "cert-manager.io/inject-ca-from" (printf "%s/%s" .root.Release.Namespace .object.metadata.name)) -}}
  {{- end -}}
{{- end -}}
