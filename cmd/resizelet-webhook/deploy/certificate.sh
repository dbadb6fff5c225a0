#!/bin/bash
# Gives an installed webhook a new self-signed certificate for a year, and has the apiserver
# trust it: nothing restarts and no request fails. A webhook with --tls-self-signed, as in
# the manifests, does not need this, and renews this certificate as it does its own.
set -euo pipefail
name=${1:?usage: certificate.sh NAME, such as resizelet-quota}
namespace=resizelet-system
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

configuration=$(kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations --field-selector "metadata.name=$name" -o name)
[ -n "$configuration" ] || { echo "No webhook configuration is named $name: apply its manifest first." >&2; exit 1; }
webhooks=$(kubectl get "$configuration" -o 'jsonpath={.webhooks[*].name}')
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 \
	-subj "/CN=$name" -addext "subjectAltName=DNS:$name.$namespace.svc" \
	-keyout "$work/tls.key" -out "$work/tls.crt" 2>"$work/log" || { cat "$work/log" >&2; exit 1; }

# The replicas serve the old certificate until they see the Secret, so both are trusted.
bundle=$({
	cat "$work/tls.crt"
	kubectl -n "$namespace" get secret "$name-tls" --ignore-not-found -o 'jsonpath={.data.tls\.crt}' | base64 -d
} | base64 | tr -d '\n')
for webhook in $webhooks; do
	kubectl patch "$configuration" -p "{\"webhooks\": [{\"name\": \"$webhook\", \"clientConfig\": {\"caBundle\": \"$bundle\"}}]}"
done
sleep 5 # for the bundle to reach every apiserver
kubectl -n "$namespace" create secret tls "$name-tls" --cert "$work/tls.crt" --key "$work/tls.key" --dry-run=client -o yaml |
	kubectl apply --server-side --force-conflicts -f -
