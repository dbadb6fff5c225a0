# pack.sh runs nfpm in a folder that holds the files as they are installed.
name: resizelet
version: ${VERSION}
arch: ${ARCH}
platform: linux
section: admin
maintainer: The resizelet maintainers
description: |
  Kubernetes node agent that resizes pods in place
  It runs in the kubelet's place. Installing it starts and stops nothing:
  see /usr/share/doc/resizelet/install.md.
depends:
  - systemd
contents:
  - src: usr/bin/{resizelet,resizectl,kubectl-resize}
    dst: /usr/bin/
  - src: kubectl-resize
    dst: /usr/bin/kubectl_complete-resize
    type: symlink
  - src: usr/share/bash-completion/completions/resizectl
    dst: /usr/share/bash-completion/completions/resizectl
  - src: usr/share/fish/vendor_completions.d/resizectl.fish
    dst: /usr/share/fish/vendor_completions.d/resizectl.fish
  - src: usr/share/zsh/vendor-completions/_resizectl
    dst: /usr/share/zsh/vendor-completions/_resizectl
    packager: deb
  - src: usr/share/zsh/site-functions/_resizectl
    dst: /usr/share/zsh/site-functions/_resizectl
    packager: rpm
  - src: usr/lib/systemd/system/resizelet.service
    dst: /usr/lib/systemd/system/resizelet.service
  - src: usr/lib/systemd/system/resizelet-unlabel.service
    dst: /usr/lib/systemd/system/resizelet-unlabel.service
  - src: usr/lib/systemd/system/kubelet.service.d/90-resizelet.conf
    dst: /usr/lib/systemd/system/kubelet.service.d/90-resizelet.conf
  - dst: /usr/share/doc/resizelet
    type: dir
  - src: usr/share/doc/resizelet/*
    dst: /usr/share/doc/resizelet/
scripts:
  postinstall: postinstall.sh
  preremove: preremove.sh
  postremove: postremove.sh
