# What the webhooks share. It is apart from their own files, so that removing one leaves the others.
apiVersion: v1
kind: Namespace
metadata:
  name: resizelet-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# RBAC cannot limit a patch to one field. Without this policy, the right to write its own
# caBundle would let a webhook have any request of the cluster sent to it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: resizelet-certificate
spec:
  matchConstraints:
    # A namespace selector passes every object that is in no namespace.
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: resizelet-system}
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}
  matchConditions:
    - name: by-a-webhook
      expression: request.userInfo.username.matches('^system:serviceaccount:resizelet-system:resizelet-(quota|downscale|autosize|keep)$')
  variables:
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
  validations:
    # A Secret of another type can be filled with any service account's token.
    - message: resizelet-webhook may create only a TLS Secret
      expression: request.kind.kind != 'Secret' || variables.new.type == 'kubernetes.io/tls'
    - message: resizelet-webhook may change only caBundle
      expression: >-
        request.kind.kind == 'Secret' ||
        variables.new.webhooks.map(w, w.name) == variables.old.webhooks.map(w, w.name) &&
        variables.new.webhooks.all(w, variables.old.webhooks.exists(o, o.name == w.name &&
        o.clientConfig.?service == w.clientConfig.?service && o.clientConfig.?url == w.clientConfig.?url &&
        o.?rules == w.?rules && o.?matchPolicy == w.?matchPolicy && o.?matchConditions == w.?matchConditions &&
        o.?namespaceSelector == w.?namespaceSelector && o.?objectSelector == w.?objectSelector &&
        o.?failurePolicy == w.?failurePolicy && o.?timeoutSeconds == w.?timeoutSeconds && o.?sideEffects == w.?sideEffects &&
        o.?reinvocationPolicy == w.?reinvocationPolicy && o.admissionReviewVersions == w.admissionReviewVersions))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: resizelet-certificate
spec:
  policyName: resizelet-certificate
  validationActions: [Deny]
