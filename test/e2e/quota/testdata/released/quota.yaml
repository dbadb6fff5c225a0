# The quota webhook. docs/quota.md says how to install it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: resizelet-quota
  namespace: resizelet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: resizelet-quota
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.run.ai]
    resources: [queues, podgroups]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: resizelet-quota
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: resizelet-quota}
subjects:
  - {kind: ServiceAccount, name: resizelet-quota, namespace: resizelet-system}
---
# All that it writes: one Lease of reservations for each root queue.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: resizelet-quota
  namespace: resizelet-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: resizelet-quota
  namespace: resizelet-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: resizelet-quota}
subjects:
  - {kind: ServiceAccount, name: resizelet-quota, namespace: resizelet-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: resizelet-quota
  namespace: resizelet-system
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: resizelet-quota}
  template:
    metadata:
      labels: {app.kubernetes.io/name: resizelet-quota}
    spec:
      serviceAccountName: resizelet-quota
      # While no replica runs, resizes go unchecked.
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: resizelet-quota}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: webhook
          image: localhost/resizelet-webhook:dev
          args:
            - --serve=quota
            - --namespace=$(NAMESPACE)
            - --tls-cert-file=/tls/tls.crt
            - --tls-private-key-file=/tls/tls.key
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
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: resizelet-quota-tls}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: resizelet-quota
  namespace: resizelet-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: resizelet-quota}
---
apiVersion: v1
kind: Service
metadata:
  name: resizelet-quota
  namespace: resizelet-system
spec:
  selector: {app.kubernetes.io/name: resizelet-quota}
  ports:
    - {name: https, port: 9443, targetPort: https}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: resizelet-quota
webhooks:
  - name: quota.resizelet.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: resizelet-quota, namespace: resizelet-system, port: 9443, path: /validate--v1-pod-resize}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/resize]
        scope: Namespaced
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    timeoutSeconds: 5
