package volume

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	v1 "k8s.io/api/core/v1"
)

// nfsTimeout ends one try. mount.nfs would go on for minutes without a word to the pod's owner.
const nfsTimeout = time.Minute

// nfs is an export that is mounted for one pod. It gets no fsGroup: the server decides who owns its files.
type nfs struct {
	spec
	export   string // server:/path
	options  []string
	readOnly bool
}

func openNFS(s spec) (instance, error) {
	n, source := nfs{spec: s}, s.vol.NFS
	if s.pv != nil {
		// As with the kubelet, it is the pod that says whether a claim is read-only.
		source, n.options, n.readOnly = s.pv.Source.NFS, s.pv.MountOptions, s.readOnly()
	} else {
		n.readOnly = source.ReadOnly
	}
	if n.readOnly {
		n.options = append(slices.Clone(n.options), "ro")
	}
	var err error
	n.export, err = exportOf(source)
	return n, err
}

func exportOf(source *v1.NFSVolumeSource) (string, error) {
	server := source.Server
	// mount.nfs would take a leading dash for an option.
	if server == "" || strings.HasPrefix(server, "-") || strings.ContainsAny(server, "/, \t\r\n") {
		return "", fmt.Errorf("nfs.server %q is not a host's name or address", server)
	}
	if !filepath.IsAbs(source.Path) {
		return "", fmt.Errorf("nfs.path %q must be absolute", source.Path)
	}
	if address, err := netip.ParseAddr(server); err == nil && address.Is6() {
		server = "[" + server + "]"
	}
	return server + ":" + source.Path, nil
}

// unmountNFS does not wait for the server.
func unmountNFS(_ context.Context, path string) error { return removeMountPoint(path) }

// locate asks the mount table, since a look at the mount itself hangs while its server is away.
func (n nfs) locate() (location, error) {
	parent, err := filepath.EvalSymlinks(filepath.Dir(n.path()))
	if err != nil {
		return location{}, errNotSetUp
	}
	mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(filepath.Join(parent, n.name)))
	if err != nil {
		return location{}, fmt.Errorf("reading the mount table: %w", err)
	}
	if len(mounts) == 0 {
		return location{}, errNotSetUp
	}
	return location{medium: Persistent, path: n.path(), name: n.name, readOnly: n.readOnly, keepsLabels: true}, nil
}

func (n nfs) sync(ctx context.Context, _ Input) (Result, error) {
	_, err := n.locate()
	if errors.Is(err, errNotSetUp) {
		err = n.mount(ctx)
	}
	return Result{Ready: err == nil}, err
}

func (n nfs) mount(ctx context.Context) error {
	if err := os.MkdirAll(n.path(), dirMode); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, nfsTimeout, fmt.Errorf("the server has not answered in %s", nfsTimeout))
	defer cancel()
	if err := mountWithHelper(ctx, "nfs", n.export, n.path(), n.options); err != nil {
		return err
	}
	// With the option bg, mount.nfs reports success and keeps trying.
	if _, err := n.locate(); err != nil {
		return fmt.Errorf("mounting %s: %w", n.export, err)
	}
	return nil
}
