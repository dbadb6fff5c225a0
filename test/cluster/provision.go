package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/resizelet/resizelet/test/cluster/isolate"
	"github.com/resizelet/resizelet/test/cluster/tools"
	"github.com/resizelet/resizelet/test/guest"
)

// provision fills what will be Dir with programs, images and certificates. It
// runs before the namespaces are entered, because it may need the network.
func provision(dir string, options Options) error {
	at := func(path string) string { return filepath.Join(dir, strings.TrimPrefix(path, Dir)) }
	for _, sub := range []string{binDir, logDir, imageDir, pkiDir, CNIConfigDir} {
		if err := os.MkdirAll(at(sub), 0o755); err != nil {
			return err
		}
	}
	cache, err := tools.Open()
	if err != nil {
		return err
	}
	if options.usesGuest() {
		if err := guest.Prepare(); err != nil {
			return err
		}
	}
	agents := []Agent{Resizelet, Kubelet}
	if !options.BothAgents {
		agents = []Agent{cmp.Or(options.Agent.Agent, DefaultAgent())}
	}
	programs := options.programs()
	for _, agent := range agents {
		if agent == Kubelet {
			programs = append(programs, string(Kubelet))
		} else if err := provideResizelet(cache, at(Resizelet.Path())); err != nil {
			return err
		}
	}
	if options.Webhook {
		if err := cache.Build("./cmd/resizelet-webhook", at(WebhookPath)); err != nil {
			return err
		}
		if err := copyManifests(at(manifestDir)); err != nil {
			return err
		}
	}
	for _, pkg := range options.Commands {
		if err := cache.Build(pkg, filepath.Join(at(binDir), filepath.Base(pkg))); err != nil {
			return err
		}
	}
	for _, name := range programs {
		path, err := cache.Find(name)
		if err != nil {
			return err
		}
		if err := linkProgram(path, filepath.Join(at(binDir), filepath.Base(name))); err != nil {
			return err
		}
	}
	for _, image := range append([]Image{{Name: Busybox}, pauseImage}, options.Images...) {
		if err := image.build(cache, filepath.Join(at(binDir), "busybox"), at(image.archive())); err != nil {
			return err
		}
	}
	return writePKI(at(pkiDir))
}

func (o Options) programs() []string {
	programs := append(tools.Cluster(), o.Programs...)
	for _, name := range []string{"containerd", "containerd-shim-runc-v2", "ctr"} {
		if o.DebianContainerd || os.Getenv("CONTAINERD") == "debian" {
			name = "debian/" + name
		}
		programs = append(programs, name)
	}
	if o.Runtime == Tuned && !slices.Contains(programs, Tuned.Program()) {
		programs = append(programs, Tuned.Program())
	}
	if o.Registry {
		programs = append(programs, "docker-registry")
	}
	return programs
}

func provideResizelet(cache *tools.Cache, path string) error {
	own := os.Getenv("RESIZELET_BINARY")
	if own == "" {
		return cache.Build("./cmd/resizelet", path)
	}
	if _, err := os.Stat(own); err != nil || !filepath.IsAbs(own) {
		return errors.New("RESIZELET_BINARY is not the absolute path of a file: " + own)
	}
	return linkProgram(own, path)
}

// linkProgram gives a program of the host's a name inside the cluster.
func linkProgram(program, name string) error {
	if dir, hidden := isolate.Hides(program); hidden {
		return fmt.Errorf("the cluster has a %s of its own and would not find %s: keep RESIZELET_CACHE, RESIZELET_PROGRAMS and RESIZELET_BINARY elsewhere", dir, program)
	}
	return os.Symlink(program, name)
}
