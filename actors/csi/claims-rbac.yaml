# Lets nodes watch claims, so that an expansion begins at once and no claim is polled.
# RBAC cannot limit a node to its own pods' claims: every node can then read them all.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: resizelet:watch-claims
rules:
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: resizelet:watch-claims
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: resizelet:watch-claims
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:nodes
