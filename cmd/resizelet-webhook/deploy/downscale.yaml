# The scale-down webhook. docs/cluster-install.md says how to install it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: resizelet-downscale
  namespace: resizelet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: resizelet-downscale
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  - apiGroups: [apps]
    resources: [replicasets, deployments]
    verbs: [get]
  # To find pickers and nodes, and to have nodes run cost probes.
  - apiGroups: [""]
    resources: [services, nodes, nodes/costs]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: resizelet-downscale
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: resizelet-downscale}
subjects:
  - {kind: ServiceAccount, name: resizelet-downscale, namespace: resizelet-system}
---
# To keep its own certificate. The policy in namespace.yaml limits the patch to caBundle.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: resizelet-downscale-certificate
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [resizelet-downscale]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: resizelet-downscale-certificate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: resizelet-downscale-certificate}
subjects:
  - {kind: ServiceAccount, name: resizelet-downscale, namespace: resizelet-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: resizelet-downscale-certificate
  namespace: resizelet-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [resizelet-downscale-tls]
    verbs: [get, list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: resizelet-downscale-certificate
  namespace: resizelet-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: resizelet-downscale-certificate}
subjects:
  - {kind: ServiceAccount, name: resizelet-downscale, namespace: resizelet-system}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: resizelet-downscale
  namespace: resizelet-system
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: resizelet-downscale}
  template:
    metadata:
      labels: {app.kubernetes.io/name: resizelet-downscale}
    spec:
      serviceAccountName: resizelet-downscale
      # While no replica runs, scale-downs take the default order.
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: resizelet-downscale}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: webhook
          image: localhost/resizelet-webhook:dev
          args:
            - --serve=downscale
            - --node-token-file=/node/token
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
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: node, mountPath: /node, readOnly: true}
      volumes:
        # Nodes get a token that the apiserver, and their own other routes, refuse.
        - name: node
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: resizelet.io/costs, expirationSeconds: 600}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: resizelet-downscale
  namespace: resizelet-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: resizelet-downscale}
---
apiVersion: v1
kind: Service
metadata:
  name: resizelet-downscale
  namespace: resizelet-system
spec:
  selector: {app.kubernetes.io/name: resizelet-downscale}
  ports:
    - {name: https, port: 9443, targetPort: https}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: resizelet-downscale
webhooks:
  - name: downscale.resizelet.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: resizelet-downscale, namespace: resizelet-system, port: 9443, path: /downscale}
    rules:
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [replicasets, replicasets/scale]
    matchConditions:
      # A Scale leaves out replicas when they are 0.
      - name: replicas-fall
        expression: >-
          has(object.spec.replicas) && has(oldObject.spec.replicas) &&
          0 < object.spec.replicas && object.spec.replicas < oldObject.spec.replicas
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    # Two seconds above --downscale-deadline, so that the webhook can say why it gave up.
    timeoutSeconds: 8
