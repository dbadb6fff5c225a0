#!/bin/bash
# Builds resizelet-webhook's image: the static program and nothing else. The archive
# is an OCI layout that `docker load` reads too, and the same sources give the same bytes.
set -euo pipefail
if (($# != 2)) || [[ ! $1 =~ ^[a-zA-Z0-9][a-zA-Z0-9._:/-]*:[a-zA-Z0-9_][a-zA-Z0-9._-]*$ ]]; then
	echo "usage: [GOARCH=arm64] image.sh NAME:TAG ARCHIVE" >&2
	exit 2
fi
image=$1 archive=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
blobs=blobs/sha256
mkdir -p "$work/root" "$work/layout/$blobs" "$(dirname "$archive")"

pack() { tar --create --format=ustar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX --directory "$@"; }

# Stores its input and prints the digest.
blob() {
	cat >"$work/blob"
	local digest
	digest=$(sha256sum <"$work/blob" | cut -d' ' -f1)
	mv "$work/blob" "$work/layout/$blobs/$digest"
	echo "$digest"
}

describe() { printf '"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%d' "$1" "$2" "$(wc -c <"$work/layout/$blobs/$2")"; }

mapfile -t flags < <(grep '^-' "$(dirname "$0")/../../release.flags")
CGO_ENABLED=0 GOOS=linux go build -C "$(dirname "$0")/.." -buildvcs=false "${flags[@]}" -o "$work/root/resizelet-webhook" .
layer=$(pack "$work/root" resizelet-webhook | blob)
config=$(blob <<JSON
{"os":"linux","architecture":"$(go env GOARCH)","rootfs":{"type":"layers","diff_ids":["sha256:$layer"]},
"config":{"Entrypoint":["/resizelet-webhook"],"User":"65532:65532","ExposedPorts":{"9443/tcp":{}}}}
JSON
)
manifest=$(blob <<JSON
{"schemaVersion":2,"mediaType":"application/vnd.oci.image.manifest.v1+json",
"config":{$(describe config.v1+json "$config")},"layers":[{$(describe layer.v1.tar "$layer")}]}
JSON
)
echo '{"imageLayoutVersion":"1.0.0"}' >"$work/layout/oci-layout"
cat >"$work/layout/index.json" <<JSON
{"schemaVersion":2,"manifests":[{$(describe manifest.v1+json "$manifest"),
"annotations":{"io.containerd.image.name":"$image","org.opencontainers.image.ref.name":"${image##*:}"}}]}
JSON
cat >"$work/layout/manifest.json" <<JSON
[{"Config":"$blobs/$config","RepoTags":["$image"],"Layers":["$blobs/$layer"]}]
JSON
pack "$work/layout" blobs index.json manifest.json oci-layout >"$archive"
echo "$archive: $image@sha256:$manifest"
