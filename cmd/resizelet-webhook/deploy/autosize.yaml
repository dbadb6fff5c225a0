# The Autosizer's controller. docs/cluster-install.md says how to install it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: resizelet-autosize
  namespace: resizelet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: resizelet-autosize
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # pods/status is for its annotations. Unlike pods, it cannot change an image.
  - apiGroups: [""]
    resources: [pods/resize, pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [resizelet.io]
    resources: [autosizers]
    verbs: [list, watch]
  - apiGroups: [resizelet.io]
    resources: [autosizers/status]
    verbs: [update]
  # To leave alone what these size or read.
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [list, watch]
  # To find the pods of a targetRef. Only their metadata is read.
  - apiGroups: [apps]
    resources: [replicasets, deployments, statefulsets, daemonsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
---
# Whoever may edit a namespace's workloads may edit its Autosizers. No node may.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: resizelet-autosizers-edit
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
  - apiGroups: [resizelet.io]
    resources: [autosizers]
    verbs: [create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: resizelet-autosizers-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - apiGroups: [resizelet.io]
    resources: [autosizers]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: resizelet-autosize
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: resizelet-autosize}
subjects:
  - {kind: ServiceAccount, name: resizelet-autosize, namespace: resizelet-system}
---
# The election of the replica that writes.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: resizelet-autosize
  namespace: resizelet-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [resizelet-autosize]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: resizelet-autosize
  namespace: resizelet-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: resizelet-autosize}
subjects:
  - {kind: ServiceAccount, name: resizelet-autosize, namespace: resizelet-system}
---
# To keep its own certificate. The policy in namespace.yaml limits the patch to caBundle.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: resizelet-autosize-certificate
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [resizelet-autosize]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: resizelet-autosize-certificate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: resizelet-autosize-certificate}
subjects:
  - {kind: ServiceAccount, name: resizelet-autosize, namespace: resizelet-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: resizelet-autosize-certificate
  namespace: resizelet-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [resizelet-autosize-tls]
    verbs: [get, list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: resizelet-autosize-certificate
  namespace: resizelet-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: resizelet-autosize-certificate}
subjects:
  - {kind: ServiceAccount, name: resizelet-autosize, namespace: resizelet-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: resizelet-autosize
  namespace: resizelet-system
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: resizelet-autosize}
  template:
    metadata:
      labels: {app.kubernetes.io/name: resizelet-autosize}
    spec:
      serviceAccountName: resizelet-autosize
      # While no replica runs, no container grows.
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: resizelet-autosize}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: webhook
          image: localhost/resizelet-webhook:dev
          args:
            - --serve=autosize
            - --namespace=$(NAMESPACE)
            - --tls-self-signed
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: https, containerPort: 9443}
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            timeoutSeconds: 5
          lifecycle:
            # The apiserver goes on calling until it has seen the endpoint go.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 100m, memory: 200Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: resizelet-autosize
  namespace: resizelet-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: resizelet-autosize}
---
apiVersion: v1
kind: Service
metadata:
  name: resizelet-autosize
  namespace: resizelet-system
spec:
  selector: {app.kubernetes.io/name: resizelet-autosize}
  ports:
    - {name: https, port: 9443, targetPort: https}
---
# Only the first size of a new pod needs this.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: resizelet-autosize
webhooks:
  - name: autosize.resizelet.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: resizelet-autosize, namespace: resizelet-system, port: 9443, path: /autosize}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
        scope: Namespaced
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [resizelet-system]}
    # A later webhook may add a sidecar or set a size. What has been learned then wins.
    reinvocationPolicy: IfNeeded
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 3
