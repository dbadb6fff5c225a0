package guest

import (
	_ "embed"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/resizelet/resizelet/test/cluster/tools"
)

const (
	suite    = "trixie"
	packages = "systemd-sysv,dbus,udev,kmod,iproute2,iptables,procps,containerd,runc,crun,linux-image-cloud-amd64"
)

//go:embed disk.sh
var diskScript string

// Install builds the guest's disk, unless the cache has it, and returns the
// directory with the disk and the kernel. It needs root and the network.
func Install(cache *tools.Cache) (string, error) {
	if runtime.GOARCH != "amd64" {
		return "", errors.New("the guest needs an amd64 machine")
	}
	if _, err := cache.Find(emulator); err != nil {
		return "", err
	}
	base, err := cache.Entry("guest-debian-"+tools.Digest(suite, packages), func(dir string) error { return bootstrap(cache, dir+"/root") })
	if err != nil {
		return "", err
	}
	return cache.Entry("guest-disk-"+tools.Digest(base, diskScript, IP, hostIP, Hostname, shellPort), func(dir string) error {
		mke2fs, err := cache.Find("mke2fs")
		if err != nil {
			return err
		}
		cmd := exec.Command("bash", "-c", diskScript)
		cmd.Dir = dir
		cmd.Env = append(os.Environ(), "BASE="+base+"/root", "MKE2FS="+mke2fs, "NAME="+Hostname, "IP="+IP, "GATEWAY="+hostIP, "PORT="+shellPort)
		return tools.Run(cmd)
	})
}

func bootstrap(cache *tools.Cache, root string) error {
	debootstrap, err := cache.Find("debootstrap")
	if err != nil {
		return err
	}
	for path, content := range map[string]string{
		"etc/dpkg/dpkg.cfg.d/quick":        "force-unsafe-io\n",
		"etc/initramfs-tools/conf.d/quick": "MODULES=list\nCOMPRESS=gzip\nCOMPRESSLEVEL=1\n",
		// The drivers of the emulated disk.
		"usr/share/initramfs-tools/modules.d/guest": "virtio_pci\nvirtio_blk\next4\n",
	} {
		path = filepath.Join(root, path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
			return err
		}
	}
	cmd := exec.Command(debootstrap, "--variant=minbase", "--include="+packages, suite, root)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS} // it mounts /proc and /sys
	return tools.Run(cmd)
}
