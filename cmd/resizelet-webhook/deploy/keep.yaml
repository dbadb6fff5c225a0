# The webhook behind `kubectl resize --keep`. docs/cluster-install.md says how to install it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: resizelet-keep
  namespace: resizelet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: resizelet-keep
rules:
  - apiGroups: [apps]
    resources: [replicasets, deployments, statefulsets, daemonsets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: resizelet-keep
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: resizelet-keep}
subjects:
  - {kind: ServiceAccount, name: resizelet-keep, namespace: resizelet-system}
---
# To keep its own certificate. The policy in namespace.yaml limits the patch to caBundle.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: resizelet-keep-certificate
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [resizelet-keep]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: resizelet-keep-certificate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: resizelet-keep-certificate}
subjects:
  - {kind: ServiceAccount, name: resizelet-keep, namespace: resizelet-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: resizelet-keep-certificate
  namespace: resizelet-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [resizelet-keep-tls]
    verbs: [get, list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: resizelet-keep-certificate
  namespace: resizelet-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: resizelet-keep-certificate}
subjects:
  - {kind: ServiceAccount, name: resizelet-keep, namespace: resizelet-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: resizelet-keep
  namespace: resizelet-system
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: resizelet-keep}
  template:
    metadata:
      labels: {app.kubernetes.io/name: resizelet-keep}
    spec:
      serviceAccountName: resizelet-keep
      # While no replica runs, new pods start at their template's size.
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: resizelet-keep}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: webhook
          image: localhost/resizelet-webhook:dev
          args:
            - --serve=keep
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
            requests: {cpu: 50m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: resizelet-keep
  namespace: resizelet-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: resizelet-keep}
---
apiVersion: v1
kind: Service
metadata:
  name: resizelet-keep
  namespace: resizelet-system
spec:
  selector: {app.kubernetes.io/name: resizelet-keep}
  ports:
    - {name: https, port: 9443, targetPort: https}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: resizelet-keep
webhooks:
  - name: pods.keep.resizelet.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: resizelet-keep, namespace: resizelet-system, port: 9443, path: /keep}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    # The webhook's own pods never wait for it.
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [resizelet-system]}
    matchConditions:
      - name: of-a-workload
        expression: >-
          has(object.metadata.ownerReferences) &&
          object.metadata.ownerReferences.exists(o, o.kind in ['ReplicaSet', 'StatefulSet', 'DaemonSet', 'Job'])
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 5
  - name: workloads.keep.resizelet.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: resizelet-keep, namespace: resizelet-system, port: 9443, path: /keep}
    rules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, statefulsets, daemonsets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs]}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [resizelet-system]}
    matchConditions:
      - name: keeps-a-size
        expression: has(object.metadata.annotations) && 'resizelet.io/kept-size' in object.metadata.annotations
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 5
