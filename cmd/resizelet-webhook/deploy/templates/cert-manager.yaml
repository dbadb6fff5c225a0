{{- if .Values.certManager.enabled }}
{{- $namespace := .Release.Namespace }}
{{- if not .Values.certManager.issuerRef }}
# The certificates are signed by a lasting authority, so that a renewal changes no caBundle.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: resizelet-self-signed, namespace: {{ quote $namespace }}}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: resizelet-ca, namespace: {{ quote $namespace }}}
spec:
  isCA: true
  commonName: resizelet-ca
  secretName: resizelet-ca
  duration: 87600h
  # With the same key, the old and the renewed authority vouch for the same certificates.
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: resizelet-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: resizelet-ca, namespace: {{ quote $namespace }}}
spec:
  ca: {secretName: resizelet-ca}
{{- end }}
{{- range include "resizelet.webhooks" (dict "root" $ "enabled" true) | fromJsonArray }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: resizelet-{{ . }}, namespace: {{ quote $namespace }}}
spec:
  secretName: resizelet-{{ . }}-tls
  dnsNames: [resizelet-{{ . }}.{{ $namespace }}.svc]
  issuerRef: {{ $.Values.certManager.issuerRef | default (dict "name" "resizelet-ca") | toJson }}
{{- end }}
{{- end }}
