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
      # Imports run cmd → actors → cri, store, metrics, systemd, and never back.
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
              desc: the full clientset links in every API group; use a typed client
        actors:
          files: ["${base-path}/actors/**"]
          deny:
            - pkg: github.com/resizelet/resizelet/cmd
              desc: cmd imports actors, never the reverse
        foundations:
          files: ["${base-path}/cri/**", "${base-path}/store/**", "${base-path}/metrics/**", "${base-path}/systemd/**"]
          deny:
            - pkg: github.com/resizelet/resizelet/cmd
              desc: cmd imports this package, never the reverse
            - pkg: github.com/resizelet/resizelet/actors
              desc: actors import this package, never the reverse
    exhaustive:
      default-signifies-exhaustive: true
      # Kubernetes' and CRI's enumerations grow, and few switches concern all of one.
      ignore-enum-types: ^(k8s\.io|google\.golang\.org|syscall|reflect|time)
    nolintlint:
      require-explanation: true
      require-specific: true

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
