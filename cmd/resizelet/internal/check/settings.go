package check

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/node"
	"github.com/resizelet/resizelet/cmd/resizelet/internal/config"
)

// severities says how much it matters that the agents differ in a setting, or in any beneath
// it. Every other difference needs force, so one that nobody has thought about is safe.
var severities = map[string]Severity{
	// The daemon would not find the pods' volumes, or the pods.
	"--root-dir": Stop, "--hostname-override": Stop,

	"--kubeconfig": Note, "logging": Note, "oomScoreAdj": Note, "maxOpenFiles": Note,
	"healthzBindAddress": Note, "healthzPort": Note, "failSwapOn": Note, "failCgroupV1": Note,
	"kubeAPIQPS": Note, "kubeAPIBurst": Note, "contentType": Note, "eventRecordQPS": Note, "eventBurst": Note,
	"nodeStatusMaxImages": Note, "nodeStatusReportFrequency": Note,
}

// settings reports on resizelet's own configuration. It leaves c.cfg nil if there is
// none to go on with.
func (c *checker) settings(command *config.Command) {
	var err error
	if c.cfg, err = command.Inspect(); err != nil {
		c.add(Stop, "settings", "%v", err)
	}
	if c.cfg == nil {
		c.add(Stop, "settings", "nothing else can be checked until the files can be read")
		return
	}
	if err := c.cfg.Node.CheckKernel(); err != nil {
		c.add(Stop, "settings", "%v", err)
	}
	if _, err := c.cfg.Assigner(); err != nil && c.Worst() != Stop {
		c.add(Stop, "settings", "%v", err)
	}
	for _, lost := range c.cfg.Unhonoured {
		c.add(Force, "settings", "pods would not get what this asks for: %s", lost)
	}
	if c.Worst() == OK {
		c.add(OK, "settings", "pods would get all that they ask for")
	}
	for _, ignored := range c.cfg.Ignored {
		c.add(Note, "settings", "no effect: %s", ignored)
	}
}

// kubelet holds the running kubelet's configuration against resizelet's. The Node is nil
// if it could not be read.
func (c *checker) kubelet(published *v1.Node) {
	k, err := FindKubelet(c.cfg.Layout.Root)
	switch {
	case errors.Is(err, ErrNoKubelet) && published != nil && node.HasAgentLabel(published):
		c.add(OK, "kubelet", "none is running, and the node is resizelet's already")
		return
	case err != nil:
		c.add(Force, "kubelet", "the kubelet's settings cannot be compared with resizelet's: %v", err)
		return
	}
	before := len(c.Report)
	command := config.ParseKubelet(k.Args, k.dir)
	release := c.cfg.Release
	if published != nil {
		release, _ = config.ReleaseOf(published.Status.NodeInfo.KubeletVersion) // c.release has reported a bad one
	}
	command.Follow(release)
	for _, path := range k.changed(command.Files()) {
		c.add(Force, "kubelet", "%s has changed since the kubelet started, so what it runs with is unknown: restart it, and check again", path)
	}
	theirs, err := command.Inspect()
	if err != nil {
		for line := range strings.Lines(err.Error()) {
			if line = strings.TrimSpace(line); !slices.Contains(c.Report, Finding{Stop, "settings", line}) {
				c.add(Force, "kubelet", "the kubelet runs with %s", line)
			}
		}
	}
	if theirs != nil {
		c.compare(theirs)
	}
	if len(c.Report) == before {
		c.add(OK, "kubelet", "the kubelet runs with the same settings")
	}
}

func (c *checker) compare(theirs *config.Config) {
	for _, lost := range theirs.Unhonoured {
		if !slices.Contains(c.cfg.Unhonoured, lost) {
			c.add(Force, "kubelet", "pods would not get what this asks for: %s", lost)
		}
	}
	for _, ignored := range theirs.Ignored {
		if !slices.Contains(c.cfg.Ignored, ignored) {
			c.add(Note, "kubelet", "resizelet does without: %s", ignored)
		}
	}
	for _, d := range config.Differences(theirs, c.cfg) {
		if !sameFile(d.Before, d.After) {
			top, _, _ := strings.Cut(d.Name, ".")
			c.add(cmp.Or(severities[top], Force), "kubelet", "%s would change from %s to %s", d.Name, cmp.Or(d.Before, "none"), cmp.Or(d.After, "none"))
		}
	}
}

// sameFile reports whether two values are paths of one file, as beneath /run and /var/run.
func sameFile(a, b string) bool {
	a, b = strings.TrimPrefix(a, "unix://"), strings.TrimPrefix(b, "unix://")
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return filepath.IsAbs(a) && filepath.IsAbs(b) && errX == nil && errY == nil && os.SameFile(x, y)
}

// allocatable needs neither the kubelet's flags nor its files: the Node shows their result.
func (c *checker) allocatable(published *v1.Node) {
	next, err := c.cfg.Node.Allocatable()
	if err != nil {
		c.add(Stop, "node", "%v", err)
		return
	}
	if published == nil {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(next)) {
		// A kubelet that has just started does not know the size of its disk yet.
		if is, known := published.Status.Allocatable[name]; known && !is.Equal(next[name]) {
			c.add(Force, "node", "allocatable %s would change from %s to %s", name, &is, new(next[name]))
		}
	}
}
