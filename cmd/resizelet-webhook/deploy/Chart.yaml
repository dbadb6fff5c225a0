# The templates read the manifests beside this file, and change only what values.yaml asks for.
apiVersion: v2
name: resizelet
description: resizelet's cluster side, with queue quota for resizes, scale-down by cost, the Autosizer and kept sizes
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
