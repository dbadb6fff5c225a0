// Package check says whether a node can be taken over. It only reads, so it is
// safe beside a running kubelet or resizelet.
package check

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/actors/handover"
	"github.com/resizelet/resizelet/actors/node/identity"
	"github.com/resizelet/resizelet/cmd/resizelet/internal/config"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/cri/cgroup"
	"github.com/resizelet/resizelet/store/checkpoint"
)

// timeout bounds each question to the runtime or the apiserver.
const timeout = 30 * time.Second

// checker gathers what one part of the check finds for the next.
type checker struct {
	Report
	cfg       *config.Config
	driver    string                   // the runtime's, if it can say
	sandboxes []*runtimeapi.PodSandbox // those that are ready
}

// Node checks this machine as the command line would run it.
func Node(ctx context.Context, command *config.Command) *Report {
	c := &checker{}
	if c.settings(command); c.cfg == nil {
		return &c.Report
	}
	// The runtime is listed before the API, so that a new pod is never taken for a stray.
	c.runtime(ctx)
	c.cgroups()
	c.checkpoints()
	core, node := c.node(ctx)
	c.allocatable(node)
	c.kubelet(node)
	if node != nil {
		c.pods(ctx, core, node)
	}
	return &c.Report
}

func (c *checker) runtime(ctx context.Context) {
	options := c.cfg.Runtime
	options.Timeout, options.Log = timeout, slog.New(slog.DiscardHandler)
	client, err := cri.New(options)
	if err != nil {
		c.add(Stop, "runtime", "%v", err)
		return
	}
	defer func() { _ = client.Close() }() // nothing was changed through it
	version, err := client.Version(ctx)
	if err == nil {
		c.driver, err = client.CgroupDriver(ctx)
	}
	if err == nil {
		ready := &runtimeapi.PodSandboxStateValue{State: runtimeapi.PodSandboxState_SANDBOX_READY}
		c.sandboxes, err = client.ListPodSandbox(ctx, &runtimeapi.PodSandboxFilter{State: ready})
	}
	switch name, number := version.GetRuntimeName(), version.GetRuntimeVersion(); {
	case err != nil:
		c.add(Stop, "runtime", "%s: %v", options.Endpoint, err)
	case name != "containerd" || !slices.ContainsFunc([]string{"1.6", "1.7", "2"}, func(release string) bool { return within(number, release) }):
		c.add(Force, "runtime", "%s %s is untested: resizelet is made for containerd 1.6 to 2.x", name, number)
	default:
		c.add(OK, "runtime", "%s %s", name, number)
		c.tuning(ctx, client)
	}
}

// within reports whether a version such as v1.7.24 is of a release such as 1.7.
func within(version, release string) bool {
	return strings.HasPrefix(strings.TrimPrefix(version, "v"), release+".")
}

func (c *checker) cgroups() {
	options, source := c.cfg.Cgroups, "the runtime"
	if options.Driver = cmp.Or(cgroup.Driver(c.driver), options.Driver); c.driver == "" {
		source = "the configuration"
	}
	tree, err := cgroup.Open(options)
	if err != nil {
		c.add(Stop, "cgroups", "%v", err)
		return
	}
	defer tree.Close()
	for _, reserved := range c.cfg.ReservedCgroups {
		if _, err := reserved.Find(tree); err != nil {
			c.add(Stop, "cgroups", "%v", err)
		}
	}
	groups, err := tree.Pods()
	version := "v1"
	if tree.Unified() {
		version = "v2"
	}
	switch {
	case err != nil:
		c.add(Stop, "cgroups", "%v", err)
	case len(groups) == 0 && slices.ContainsFunc(c.sandboxes, ofPod):
		c.add(Stop, "cgroups", "pods are running, but none is in %s: cgroupDriver or cgroupRoot is not the kubelet's", tree.Kubepods().Parent())
	default:
		c.add(OK, "cgroups", "%s with the %s driver, as %s says", version, options.Driver, source)
	}
}

func (c *checker) checkpoints() {
	switch err := handover.Inspect(c.cfg.Layout.Root); {
	case errors.Is(err, checkpoint.ErrUnknown):
		c.add(Force, "checkpoints", "%v\nsizes would come from the pods' status, and the node must be drained before it is handed back", err)
	case err != nil:
		c.add(Force, "checkpoints", "%v\nsizes would come from resizelet's store or the pods' status", err)
	default:
		c.add(OK, "checkpoints", "they can be read, and kept current for the way back")
	}
}

// node returns a client and the Node, if the apiserver has it.
func (c *checker) node(ctx context.Context) (*apiclient.Client, *v1.Node) {
	api, err := identity.ReadOnly(c.cfg.Client)
	if err != nil {
		c.add(Stop, "node", "%v", err)
		return nil, nil
	}
	api.Timeout = timeout
	core, err := apiclient.New(api)
	if err != nil {
		c.add(Stop, "node", "%v", err)
		return nil, nil
	}
	node, err := core.Nodes().Get(ctx, c.cfg.Node.Name, metav1.GetOptions{})
	if err != nil {
		c.add(Stop, "node", "cannot read the Node %s: %v", c.cfg.Node.Name, err)
		return nil, nil
	}
	c.release(ctx, core, node)
	return core, node
}
