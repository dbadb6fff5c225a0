#!/bin/bash
# Packs builds of kubectl-resize for krew, and writes its manifest: krew.sh BUILDS OUT OS-ARCH...
# Each build is in BUILDS/OS-ARCH. VERSION must be set, and RELEASE_URL, under which the archives will be served.
set -euo pipefail
: "${VERSION:?}" "${RELEASE_URL:?}" "${3:?name at least one platform, such as linux-amd64}"
builds=$1 out=$2
shift 2
mkdir -p "$out"

platforms=
for platform; do
	os=${platform%-*} arch=${platform#*-} program=kubectl-resize
	[ "$os" != windows ] || program+=.exe
	archive=kubectl-resize_${VERSION}_${os}_$arch.tar.gz
	tar --create --gzip --owner=0 --group=0 --mode=755 --file="$out/$archive" --directory="$builds/$platform" "$program"
	sum=$(sha256sum <"$out/$archive")
	platforms+="
    - selector:
        matchLabels: {os: $os, arch: $arch}
      uri: ${RELEASE_URL%/}/$archive
      sha256: \"${sum%% *}\"
      bin: $program"
done

cat >"$out/resize.yaml" <<END
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: resize
spec:
  version: v$VERSION
  homepage: https://github.com/resizelet/resizelet
  shortDescription: Resize running pods in place
  description: |
    Changes the CPU, memory or storage of a pod, or of a workload's pods, with no
    rollout, and waits for the nodes' answers. It needs Kubernetes 1.33 or later,
    and works with the kubelet and with resizelet.
  caveats: |
    For completion in the shell, give the plugin a second name:
      ln -s kubectl-resize "\${KREW_ROOT:-\$HOME/.krew}/bin/kubectl_complete-resize"
  platforms:$platforms
END
