# docs/cluster-install.md describes these.
image: localhost/resizelet-webhook:dev
imagePullPolicy: IfNotPresent
imagePullSecrets: []
priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations: []
podAnnotations: {}

# Each also takes replicas, resources, args, volumes, volumeMounts, failurePolicy and timeoutSeconds.
quota:
  enabled: true
downscale:
  enabled: true
autosize:
  enabled: true
keep:
  enabled: true

# Off, each webhook makes and renews its own certificate.
certManager:
  enabled: false
  # An issuer of yours that fills in ca.crt. Without one, the chart adds an authority.
  issuerRef: {}

# A Job removes the Leases and pod annotations of a webhook that is removed.
cleanUp: true
