// Package cluster is a throwaway one-node Kubernetes cluster for tests, the
// demo and the benchmark: real etcd, apiserver, scheduler, controller manager
// and containerd, with resizelet or the kubelet as the node agent.
//
// A test package calls Main from its TestMain, and each test calls New. The
// test binary runs in the cluster's namespaces (see package isolate), so the
// node's files, cgroups, processes and addresses are simply its own.
package cluster

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/test/cluster/isolate"
	"github.com/resizelet/resizelet/test/guest"
)

// Names, addresses and paths, as seen from inside the cluster's namespaces.
const (
	NodeName = isolate.Hostname
	// NodeIP is the node's address, except in the guest: see Cluster.NodeIP.
	NodeIP = "10.244.255.1"
	// APIServer is the address of the kubernetes Service, so pods reach it too.
	APIServer = "https://" + apiServerIP + ":443"

	// Dir holds the cluster's own files, on a real disk.
	Dir             = "/var/lib/testcluster"
	RootDir         = "/var/lib/kubelet"
	CAFile          = Dir + "/pki/ca.crt"
	AdminKubeconfig = Dir + "/pki/admin.kubeconfig"
	NodeKubeconfig  = Dir + "/pki/node.kubeconfig"
	AgentConfigFile = Dir + "/kubelet.yaml"
	RuntimeEndpoint = "unix:///run/containerd/containerd.sock"
	// CNIConfigDir is where the runtime looks for its network's configuration.
	CNIConfigDir = Dir + "/cni"

	apiServerIP = "10.96.0.1"
	podSubnet   = "10.244.0.0/22"
	binDir      = Dir + "/bin"
	logDir      = Dir + "/logs"
	imageDir    = Dir + "/images"
)

// Options say how a package's cluster differs from the usual one.
type Options struct {
	// Agent changes how the node agent is started.
	Agent Settings
	// NoAgent leaves it to the tests to start one.
	NoAgent bool
	// APIServerFlags are added to the usual ones. Those that set feature gates add up.
	APIServerFlags []string
	// NoNetwork leaves CNIConfigDir empty, so the node does not turn Ready.
	NoNetwork bool
	// DebianContainerd takes Debian's containerd (1.6 or 1.7) in place of 2.x.
	DebianContainerd bool
	// Runtime is how containerd is set up. The default is what RUNTIME says, or else Stock.
	Runtime Runtime
	// Images are built and imported at start, besides Busybox and Pause.
	Images []Image
	// Registry makes Env.StartRegistry available.
	Registry bool
	// Webhook makes Env.StartWebhook available.
	Webhook bool
	// Commands are main packages of this module, such as ./cmd/kubectl-resize,
	// which are built and put on the PATH.
	Commands []string
	// Programs are further ones that package tools can fetch, such as prometheus,
	// to be put on the PATH.
	Programs []string
	// BothAgents makes resizelet and the kubelet available, whatever AGENT says.
	BothAgents bool
	// Guest makes the emulated guest the node, with containerd as a unit and no
	// agent. The tests stay outside, so that they outlast a reboot: they have
	// the API and Env.InGuest, but not the node's files, runtime or processes.
	// They run only with GUEST=1.
	Guest bool
	// Machine is what the guest emulates, if the tests run there.
	Machine guest.Machine
}

// Cluster is the running cluster.
type Cluster struct {
	// Admin may do anything. AsNode has the node's identity. Neither is rate limited.
	Admin, AsNode kubernetes.Interface
	AdminConfig   *rest.Config
	// CRI and CRIImages talk to containerd directly.
	CRI       runtimeapi.RuntimeServiceClient
	CRIImages runtimeapi.ImageServiceClient
	// CA signs every certificate of the cluster.
	CA *Authority
	// NodeIP is the address that the agent is given.
	NodeIP string
	// Guest is nil without Options.Guest.
	Guest *guest.Guest

	// The processes, for tests that disturb them.
	agent, containerd, apiServer *daemon

	options  Options
	settings Settings // of the latest agent
	launched time.Time
}

// shared is the cluster of this process.
var shared *Cluster

// Main is the TestMain of a package of end-to-end tests.
func Main(m *testing.M, options Options) {
	if options.Guest && !guest.Wanted() {
		fmt.Println("these tests drive the guest: make test-guest")
		return
	}
	if os.Geteuid() != 0 {
		os.Exit(m.Run()) // New leaves each test out
	}
	start(options)
	if !guest.Wanted() || options.Guest {
		finish(m.Run())
	}
	status, err := shared.runInGuest()
	if err != nil {
		log.Printf("run the tests in the guest: %v", err)
		status = 1
	}
	finish(status)
}

func start(options Options) {
	log.SetFlags(0)
	if _, err := chosenAgent(); err != nil {
		log.Fatal(err)
	}
	options.Runtime = cmp.Or(options.Runtime, Runtime(os.Getenv("RUNTIME")), Stock)
	if options.Runtime != Stock && options.Runtime != Tuned {
		log.Fatalf("the runtime %q is neither %s nor %s: see RUNTIME in docs/testing.md", options.Runtime, Stock, Tuned)
	}
	if !isolate.InGuest() && !guest.Shared() {
		isolate.Enter(func(varLib string) error { return provision(filepath.Join(varLib, filepath.Base(Dir)), options) })
	}
	options.NoAgent = options.NoAgent || options.usesGuest()
	shared = &Cluster{options: options, NodeIP: NodeIP}
	ctx, cancel := context.WithTimeout(context.Background(), 2*Patience())
	defer cancel()
	if err := shared.boot(ctx); err != nil {
		log.Printf("start the cluster: %v", err)
		finish(1)
	}
}

func (c *Cluster) boot(ctx context.Context) error {
	for name, value := range map[string]string{
		"PATH":         binDir + ":" + os.Getenv("PATH") + ":/usr/sbin:/sbin",
		"KUBECONFIG":   AdminKubeconfig,
		"KUBECACHEDIR": "/run/kube-cache",
		"NO_PROXY":     "*",
		"no_proxy":     "*",

		"CONTAINERD_SUPPRESS_DEPRECATION_WARNINGS": "1",
	} {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	if err := c.connect(); err != nil {
		return err
	}
	parts, partsCtx := errgroup.WithContext(ctx)
	parts.Go(func() error {
		if c.options.usesGuest() {
			return c.bootGuest(partsCtx)
		}
		return c.bootRuntime(partsCtx)
	})
	if !guest.Shared() {
		parts.Go(func() error { return c.bootControlPlane(partsCtx) })
	}
	if err := parts.Wait(); err != nil {
		return err
	}
	if !c.options.NoAgent {
		if err := c.launchAgent(c.options.Agent); err != nil {
			return err
		}
		if err := c.awaitAgent(ctx, !c.options.NoNetwork); err != nil {
			return err
		}
	}
	return c.awaitNamespace(ctx, "default")
}

// finish keeps the logs, if that was asked for, and exits.
func finish(status int) {
	if keep := os.Getenv("RESIZELET_LOGS"); keep != "" {
		to := filepath.Join(keep, fmt.Sprintf("%s-%s", filepath.Base(os.Args[0]), time.Now().Format("150405.000")))
		if err := os.CopyFS(to, os.DirFS(logDir)); err != nil {
			log.Printf("keep the logs: %v", err)
		} else {
			log.Printf("the logs are in %s", to)
		}
	}
	os.Exit(status)
}

// Patience is how long any one wait may take. It is generous because it is
// only ever used up by a failure.
func Patience() time.Duration {
	if patience, err := time.ParseDuration(os.Getenv("RESIZELET_PATIENCE")); err == nil {
		return patience
	}
	if nodeIsGuest() {
		return 5 * time.Minute
	}
	return 3 * time.Minute
}

// poll retries check until it succeeds, for states that offer no watch.
func poll(ctx context.Context, check func() error) error {
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		if !backoff.Sleep(ctx, pause) {
			return fmt.Errorf("%w: %w", context.Cause(ctx), err)
		}
	}
}
