package tools

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

const (
	kubernetesVersion    = "1.34.3"
	runcVersion          = "1.4.1"
	crunVersion          = "1.27"
	metricsServerVersion = "0.8.1"
	containerdVersion    = "2.4.2"
	linterVersion        = "2.12.2"
	krewVersion          = "0.4.3"
	helmVersion          = "4.2.0"
	nfpmVersion          = "2.48.0"
	devicePluginVersion  = "v0.0.0-20260515115838-2cc50b05d4d2"
	awsProviderVersion   = "1.37.1"
)

// Cluster names the programs that every cluster needs, besides its agent and its containerd.
func Cluster() []string {
	return []string{"etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl",
		"runc", "busybox", "iptables", "ip6tables", "bridge", "host-local", "loopback", "portmap"}
}

// Find returns the path of a program, after installing it if need be. Debian's
// containerd has the names debian/containerd, debian/ctr and so on.
func (c *Cache) Find(name string) (string, error) {
	for _, dir := range c.own {
		if path := filepath.Join(dir, name); exists(path) {
			return path, nil
		}
	}
	path, err := c.install(name)
	if err != nil {
		return "", fmt.Errorf("cannot get %s (to use your own, name its directory in RESIZELET_PROGRAMS): %w", name, err)
	}
	return path, nil
}

func (c *Cache) install(name string) (string, error) {
	switch name {
	case "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "kubelet", "kube-proxy", "runc":
		if hasMicromamba() {
			return c.fromCondaForge(name, "kubernetes-"+kubernetesVersion, "runc="+runcVersion,
				"kubernetes-server="+kubernetesVersion, "kubernetes-node="+kubernetesVersion, "kubernetes-client="+kubernetesVersion)
		}
		return c.fromRelease(name)
	case "crun":
		if hasMicromamba() {
			return c.fromCondaForge(name, name+"-"+crunVersion, name+"="+crunVersion)
		}
		return c.launcher(name, name, name)
	case "containerd", "containerd-shim-runc-v2", "ctr":
		const commands = "github.com/containerd/containerd/v2/cmd/"
		return c.fromGo(name, "containerd", containerdVersion, commands+"containerd", commands+"containerd-shim-runc-v2", commands+"ctr")
	case "metrics-server":
		return c.fromGo(name, name, metricsServerVersion, "sigs.k8s.io/metrics-server/cmd/metrics-server")
	case "vpa/recommender", "vpa/updater":
		return c.fromVPA(filepath.Base(name))
	case "vpa/crds.yaml":
		return c.vpaCRDs()
	case "ecr-credential-provider":
		return c.withOurLibraries(name, []string{"k8s.io/cloud-provider-aws/cmd/" + name + "@v" + awsProviderVersion})
	case "generic-device-plugin":
		return c.withOurLibraries(name, []string{"github.com/squat/generic-device-plugin@" + devicePluginVersion})
	case "golangci-lint":
		if hasMicromamba() {
			return c.fromCondaForge(name, name+"-"+linterVersion, name+"="+linterVersion)
		}
		return c.fromGo(name, name, linterVersion, "github.com/golangci/golangci-lint/v2/cmd/golangci-lint")
	case LastRelease:
		return c.fromHistory()
	case "rpm-root": // a directory, for the guest, which has none of this machine's libraries
		return c.RootFS("rpm")
	case "krew":
		return c.fromGo(name, name, krewVersion, "sigs.k8s.io/krew/cmd/krew")
	case "bash_completion":
		return c.fromDebian("bash-completion", name)
	case "helm":
		if hasMicromamba() {
			return c.fromCondaForge(name, name+"-"+helmVersion, "kubernetes-helm="+helmVersion)
		}
		return c.fromGo(name, name, helmVersion, "helm.sh/helm/v4/cmd/helm")
	case "nfpm":
		return c.fromGo(name, name, nfpmVersion, "github.com/goreleaser/nfpm/v2/cmd/nfpm")
	case "debian/containerd", "debian/containerd-shim-runc-v2", "debian/ctr":
		return c.fromDebian("containerd", filepath.Base(name))
	case "bridge", "host-local", "loopback", "portmap":
		return c.fromDebian("containernetworking-plugins", name)
	case "etcd":
		return c.fromDebian("etcd-server", name)
	case "busybox":
		return c.fromDebian("busybox-static", name)
	case "promtool":
		if path, err := c.fromDebian("prometheus", name); err == nil {
			return path, nil
		}
		return c.fromDebian(name, name) // a package of its own from Debian 13
	case "docker-registry", "prometheus":
		return c.fromDebian(name, name)
	case "iptables", "ip6tables", "iptables-save", "iptables-restore":
		return c.launcher("iptables", "xtables-legacy-multi", name)
	case "qemu-system-x86_64":
		return c.launcher("qemu-system-x86", name, name)
	case "debootstrap", "dbus-daemon":
		return c.launcher(name, name, name)
	case "mke2fs":
		return c.launcher("e2fsprogs", name, name)
	case "mkfs.xfs", "xfs_growfs":
		return c.launcher("xfsprogs", name, name)
	}
	if wanted, ok := storagePrograms[name]; ok {
		return c.withOurLibraries(name, wanted)
	}
	return "", errors.New("no source is known for it")
}

func hasMicromamba() bool {
	_, err := exec.LookPath("micromamba")
	return err == nil
}

func (c *Cache) fromCondaForge(name, entry string, packages ...string) (string, error) {
	dir, err := c.Entry("conda-"+entry, func(dir string) error {
		args := []string{"create", "--yes", "--prefix", filepath.Join(dir, "env"), "--override-channels", "--channel", "conda-forge"}
		return c.locked("conda", func() error { return Run(exec.Command("micromamba", append(args, packages...)...)) })
	})
	return filepath.Join(dir, "env", "bin", name), err
}

func (c *Cache) fromGo(name, project, version string, commands ...string) (string, error) {
	dir, err := c.Entry(project+"-"+version, func(dir string) error {
		// With -trimpath and no cgo, the standard library is compiled once for these and for resizelet.
		cmd := exec.Command("go", "install", "-trimpath", "-ldflags=-s", "-tags=no_btrfs")
		for _, command := range commands {
			cmd.Args = append(cmd.Args, command+"@v"+version)
		}
		cmd.Env = append(os.Environ(), "GOBIN="+dir, "CGO_ENABLED=0", "GOFLAGS=")
		return Run(cmd)
	})
	return filepath.Join(dir, name), err
}

// ModuleRoot is the top of the source tree that holds the working directory.
func ModuleRoot() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if exists(filepath.Join(dir, "go.mod")) {
			return dir, nil
		}
	}
	return "", errors.New("the working directory is outside the source tree")
}

// Build compiles a main package of this module, such as ./cmd/resizelet, to the
// path out, as for a release. The cache keeps a copy, which saves linking it again.
func (c *Cache) Build(pkg, out string) error {
	root, err := ModuleRoot()
	if err != nil {
		return err
	}
	flags, err := releaseFlags(root)
	if err != nil {
		return err
	}
	name := "build-" + filepath.Base(pkg) + "-" + Digest(root, pkg)
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", filepath.Join(c.dir, name))
	cmd.Args = append(append(cmd.Args, flags...), pkg)
	cmd.Dir, cmd.Env = root, append(os.Environ(), "CGO_ENABLED=0")
	return c.locked(name, func() error {
		if err := Run(cmd); err != nil {
			return err
		}
		return Run(exec.Command("cp", filepath.Join(c.dir, name), out))
	})
}

var flagLine = regexp.MustCompile(`(?m)^-\S+`)

func releaseFlags(root string) ([]string, error) {
	text, err := os.ReadFile(filepath.Join(root, "cmd/release.flags"))
	return flagLine.FindAllString(string(text), -1), err
}

// Digest is a short name for the inputs of a cache entry.
func Digest(inputs ...string) string {
	return fmt.Sprintf("%.4x", sha256.Sum256([]byte(strings.Join(inputs, "\x00"))))
}
