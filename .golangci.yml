version: "2"

run:
  build-tags:
    - metricsserver

linters:
  default: standard
  enable:
    - asasalint
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - makezero
    - mirror
    - nilnesserr
    - nolintlint
    - predeclared
    - reassign
    - recvcheck
    - revive
    - sloglint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      # docs/architecture.md describes the layers that these rules hold.
      rules:
        everywhere:
          deny:
            - pkg: k8s.io/kubernetes
              desc: it is not published as a library
        product:
          files: ["!$test", "!**/test/**"]
          deny:
            - pkg: github.com/resizelet/resizelet/test
              desc: only tests import the harness
            - pkg: k8s.io/apiserver
              desc: it costs the daemon too much memory
            - pkg: k8s.io/client-go/informers
              desc: the informer factory links in every API group
            - pkg: k8s.io/client-go/kubernetes$
              desc: the full clientset links in every API group; the daemon uses actors/apiclient
        actors:
          files:
            - "${base-path}/actors/**"
          deny:
            - pkg: github.com/resizelet/resizelet/cmd
              desc: cmd imports actors, never the reverse
        foundations:
          list-mode: lax
          files:
            - "${base-path}/cri/**"
            - "${base-path}/store/**"
            - "${base-path}/metrics/**"
            - "${base-path}/systemd/**"
            - "${base-path}/actors/core/**"
          allow:
            - github.com/resizelet/resizelet/actors/core
          deny:
            - pkg: github.com/resizelet/resizelet/cmd
              desc: cmd imports this package, never the reverse
            - pkg: github.com/resizelet/resizelet/actors
              desc: of actors, only actors/core lies beneath this package
        pure:
          list-mode: lax
          files:
            - "!$test"
            - "${base-path}/actors/pod/plan/**"
            - "${base-path}/actors/allocator/ledger/**"
            - "${base-path}/actors/allocator/topology/**"
            - "${base-path}/actors/autosizer/policy/**"
            - "${base-path}/actors/status/outbox/**"
            - "${base-path}/actors/csi/plan/**"
            - "${base-path}/actors/router/routes/**"
            - "${base-path}/actors/core/resources/**"
            - "${base-path}/actors/core/podutil/**"
            - "${base-path}/store/record/**"
            - "${base-path}/cmd/resizelet-webhook/internal/autosize/decide/**"
          deny:
            - pkg: context
              desc: a pure core has no goroutine and no I/O
            - pkg: net
              desc: a pure core has no goroutine and no I/O
            - pkg: os
              desc: a pure core has no goroutine and no I/O
            - pkg: sync
              desc: a pure core has no goroutine and no I/O
            - pkg: syscall
              desc: a pure core has no goroutine and no I/O
            - pkg: k8s.io/client-go
              desc: a pure core has no goroutine and no I/O
            - pkg: github.com/resizelet/resizelet/cri$
              desc: a pure core has no goroutine and no I/O
            - pkg: github.com/resizelet/resizelet/cri/cgroup$
              desc: a pure core has no goroutine and no I/O
            - pkg: github.com/resizelet/resizelet/store$
              desc: a pure core has no goroutine and no I/O
            - pkg: github.com/resizelet/resizelet/actors/pod/executor
              desc: a pure core has no goroutine and no I/O
        lifecycle:
          files:
            - "${base-path}/actors/pod/plan/lifecycle/**"
          deny:
            - pkg: github.com/resizelet/resizelet/actors/pod/plan/resize
              desc: the lifecycle knows sizes only through its Resizer
        executor:
          files:
            - "!$test"
            - "${base-path}/actors/pod/executor/**"
          deny:
            - pkg: github.com/resizelet/resizelet/actors/pod/plan$
              desc: the executor decides nothing, and knows only plan/op
            - pkg: github.com/resizelet/resizelet/actors/pod/plan/lifecycle
              desc: the executor decides nothing, and knows only plan/op
            - pkg: k8s.io/client-go/tools/record
              desc: the pod's actor records every event
    revive:
      enable-default-rules: true
      rules:
        - name: exported
          disabled: true # a comment that only repeats a name says nothing
    exhaustive:
      default-signifies-exhaustive: true
      # Kubernetes' and CRI's enumerations grow, and few switches concern all of one.
      ignore-enum-types: ^(k8s\.io|google\.golang\.org|syscall|reflect|time)
    nolintlint:
      require-explanation: true
      require-specific: true
  # These stand here and not in comments. The linter's cache is shared by all checkouts, and
  # looks for a comment in the one that filled it, which may be gone.
  exclusions:
    rules:
      - linters: [staticcheck] # these fields are all that 1.34 and 1.35 have
        path: (actors/source/objects/keys|test/e2e/takeover/signer_test)\.go$
        text: ^SA1019.*\.(PKIXPublicKey|ProofOfPossession) is deprecated
      - linters: [revive] # the signature is gRPC's
        path: test/e2e/csi/secretsstore_test\.go$
        text: ^context-as-argument

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/resizelet/resizelet
