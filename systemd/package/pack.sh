#!/bin/bash
# Packs programs that are built already: pack.sh PROGRAMS OUT FORMAT...
# The formats are deb, rpm and tar.gz. ARCH, VERSION and NFPM must be set.
set -euo pipefail
umask 022
recipe=$(dirname "$(realpath "$0")")
programs=$(realpath "$1")
mkdir -p "$2"
out=$(realpath "$2")
shift 2
export ARCH=${ARCH:?} VERSION=${VERSION:?}

stage=$(mktemp -d)
trap 'rm -r "$stage"' EXIT
cd "$stage"
install -D -t usr/bin "$programs"/{resizelet,resizectl,kubectl-resize}
ln -s kubectl-resize usr/bin/kubectl_complete-resize
install -D -m 644 "$recipe/completion/resizectl.bash" usr/share/bash-completion/completions/resizectl
install -D -m 644 "$recipe/completion/resizectl.fish" usr/share/fish/vendor_completions.d/resizectl.fish
for dir in vendor-completions site-functions; do # Debian's zsh reads the first, and others' the second
	install -D -m 644 "$recipe/completion/resizectl.zsh" usr/share/zsh/$dir/_resizectl
done
install -D -m 644 -t usr/lib/systemd/system "$recipe"/../resizelet{,-unlabel}.service
install -D -m 644 "$recipe/../kubelet-drop-in.conf" usr/lib/systemd/system/kubelet.service.d/90-resizelet.conf
install -D -m 644 -t usr/share/doc/resizelet "$recipe"/../../{docs/*,CHANGELOG}.md
cp "$recipe"/{postinstall,preremove,postremove}.sh .

for format; do
	if [ "$format" = tar.gz ]; then
		# No directories, so that unpacking it in / changes no owner or mode of one.
		find usr ! -type d | sort | tar --create --gzip --owner=0 --group=0 --files-from=- --file="$out/resizelet_${VERSION}_linux_$ARCH.tar.gz"
	else
		"${NFPM:?}" package --config "$recipe/nfpm.yaml" --packager "$format" --target "$out"
	fi
done
