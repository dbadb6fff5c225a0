# Apart from the webhooks' own files, so that removing one of them leaves the other.
apiVersion: v1
kind: Namespace
metadata:
  name: resizelet-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
