# The Autosizer. docs/autosizer.md describes it. It is apart from autosize.yaml, so that
# removing the controller keeps the Autosizers and their history.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: autosizers.resizelet.io
spec:
  group: resizelet.io
  scope: Namespaced
  names: {kind: Autosizer, listKind: AutosizerList, plural: autosizers, singular: autosizer}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Mode, type: string, jsonPath: .spec.mode}
        - {name: Status, type: string, jsonPath: '.status.conditions[?(@.type=="Active")].reason'}
        - {name: Pods, type: integer, jsonPath: .status.pods}
        - {name: CPU, type: string, jsonPath: .status.totals.cpu.requested}
        - {name: CPU-Used, type: string, jsonPath: .status.totals.cpu.used}
        - {name: CPU-Saved, type: string, jsonPath: .status.totals.cpu.saved}
        - {name: Mem, type: string, jsonPath: .status.totals.memory.requested}
        - {name: Mem-Used, type: string, jsonPath: .status.totals.memory.used}
        - {name: Mem-Saved, type: string, jsonPath: .status.totals.memory.saved}
        - {name: Blocked, type: string, jsonPath: .status.blocked}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Left-Alone, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="LeftAlone")].message'}
      schema:
        openAPIV3Schema:
          description: An Autosizer resizes the containers of running pods as their needs change.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [containers]
              x-kubernetes-validations:
                - rule: has(self.selector) != has(self.targetRef)
                  message: give either a selector or a targetRef
              properties:
                selector:
                  description: Selects pods of this namespace by their labels. An empty one selects all.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      type: object
                      maxProperties: 64
                      additionalProperties: {type: string, maxLength: 63, pattern: '^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$'}
                    matchExpressions:
                      type: array
                      maxItems: 64
                      items:
                        type: object
                        required: [key, operator]
                        x-kubernetes-validations:
                          - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                            message: In and NotIn need values, and the other operators take none
                        properties:
                          key: {type: string, minLength: 1, maxLength: 317}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values:
                            type: array
                            maxItems: 256
                            items: {type: string, maxLength: 63}
                targetRef:
                  description: Selects the pods that this object controls, directly or through workloads such as ReplicaSets.
                  type: object
                  required: [kind, name]
                  x-kubernetes-map-type: atomic
                  properties:
                    apiVersion: {type: string, maxLength: 317}
                    kind: {type: string, maxLength: 63, pattern: '^[A-Z][A-Za-z0-9]*$'}
                    name: {type: string, minLength: 1, maxLength: 253}
                mode:
                  description: Auto resizes pods. Recommend only fills in the status.
                  type: string
                  enum: [Auto, Recommend]
                  default: Auto
                containers:
                  description: The bounds of containers and sidecars.
                  type: array
                  minItems: 1
                  maxItems: 32
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name]
                    x-kubernetes-validations:
                      - rule: >-
                          !has(self.minAllowed) || !has(self.minAllowed.cpu) || !has(self.maxAllowed) || !has(self.maxAllowed.cpu) ||
                          !quantity(string(self.minAllowed.cpu)).isGreaterThan(quantity(string(self.maxAllowed.cpu)))
                        message: minAllowed.cpu is above maxAllowed.cpu
                      - rule: >-
                          !has(self.minAllowed) || !has(self.minAllowed.memory) || !has(self.maxAllowed) || !has(self.maxAllowed.memory) ||
                          !quantity(string(self.minAllowed.memory)).isGreaterThan(quantity(string(self.maxAllowed.memory)))
                        message: minAllowed.memory is above maxAllowed.memory
                    properties:
                      name:
                        description: A container's name, or "*" for all that have no entry. An entry with only a name leaves that container alone.
                        type: string
                        maxLength: 63
                        pattern: '^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$'
                      minAllowed:
                        description: The least request and limit.
                        type: object
                        properties:
                          cpu: &quantity
                            x-kubernetes-int-or-string: true
                            anyOf: [{type: integer}, {type: string}]
                            minimum: 0
                            maxLength: 24
                            pattern: '^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([mkMGTP]|[KMGTP]i|[eE][0-9]{1,2})?$'
                          memory: *quantity
                      maxAllowed:
                        description: The greatest request and limit. A resource that is not here is left alone.
                        type: object
                        properties:
                          cpu: &cpu
                            <<: *quantity
                            x-kubernetes-validations:
                              - rule: "!quantity(string(self)).isLessThan(quantity('10m'))"
                                message: must be at least 10m
                          memory:
                            <<: *quantity
                            x-kubernetes-validations:
                              - rule: "!quantity(string(self)).isLessThan(quantity('4Mi'))"
                                message: must be at least 4Mi; a bare number is in bytes, and m is a thousandth of one
                      startupCPU:
                        <<: *cpu
                        description: The CPU of the container from each start until it is ready. It may be above maxAllowed.
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                pods: {type: integer, description: The pods that are sized.}
                leftAlone: {type: integer, description: The other selected pods. The condition LeftAlone says why.}
                blocked: {type: string, description: What keeps containers from growing. The condition Blocked says more.}
                totals:
                  description: Sums over the sized containers.
                  type: object
                  properties:
                    cpu: &totals
                      type: object
                      properties:
                        requested: {type: string}
                        used: {type: string}
                        saved:
                          description: The pods' original requests less their present ones. In Recommend mode, the requests less the targets.
                          type: string
                    memory: *totals
                containers:
                  description: What has been learned of each container of each workload.
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties:
                      workload: {type: string, description: Kind/name. Absent for pods and Jobs that nothing controls.}
                      name: {type: string}
                      unusedSince: {type: string, format: date-time, description: When the last pod went.}
                      cpu: &learned
                        type: object
                        properties:
                          request: {type: string, description: What a new pod starts with.}
                          limit: {type: string, description: What a new pod starts with.}
                          lowerSince: {type: string, format: date-time, description: Since when the running pods have been smaller.}
                          target: {type: string, description: The request that the nodes recommend.}
                      memory: *learned
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
