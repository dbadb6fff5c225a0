// Package node owns the Node object: its registration, its status and its
// lease. It also tells the rest of the daemon what the machine has and whether
// the runtime is ready, in a View that needs no apiserver.
//
// The loop does no I/O. The machine, the runtime, the images, the watch, the
// lease and the one write in flight each have a goroutine, so none of them can
// hold up another.
package node

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/actors/mailbox"
)

// Settings is what the operator says about the node.
type Settings struct {
	Name string
	// RootDir is on the file system whose size is the node's ephemeral storage.
	RootDir string
	// IPs has no address, one, or one of each family. An unspecified address
	// only chooses the family of the one that is detected.
	IPs []netip.Addr
	// ExternalCloud leaves the node's addresses and initialisation to a cloud
	// controller manager.
	ExternalCloud bool
	ProviderID    string
	// Labels and Taints are given to the Node when it is created.
	Labels map[string]string
	Taints []v1.Taint
	// Register is false where somebody else creates the Node.
	Register bool
	// ControllerAttaches says that a controller attaches this node's volumes.
	ControllerAttaches bool
	// ProtectKernel forbids changes to the kernel's settings.
	ProtectKernel bool
	// FailSwapOn and FailCgroupV1 forbid running on a machine with swap, or with cgroup v1.
	FailSwapOn, FailCgroupV1 bool
	// Port is the HTTPS API's.
	Port int32

	MaxPods, PodsPerCore int32
	EphemeralStorage     bool
	Reserved             Reserved
	// MaxImages bounds the Node's list of images; negative means no bound.
	MaxImages int

	// CheckPeriod is how often a ready runtime is asked again, and ReportPeriod
	// how often an unchanged status is sent.
	CheckPeriod, ReportPeriod time.Duration
	LeaseDuration             time.Duration
}

type Options struct {
	Settings
	// Version is published as the kubelet's version.
	Version          string
	DeclaredFeatures []string

	// API is where the actor's clients come from. The lease gets a client, and
	// so a rate limiter, of its own.
	API *rest.Config
	// Reconnect drops the connections to the apiserver. It is called
	// when the lease fails repeatedly, since a dead connection can look open.
	Reconnect func()
	Runtime   Runtime
	Recorder  record.EventRecorder
	Log       *slog.Logger

	// OnChange, if set, gets each View after the one that New made, in order.
	// It runs in the actor's loop and must not block.
	OnChange func(*View)
}

type Actor struct {
	opts    Options
	nodes   apiclient.NodeInterface
	lease   *leaseKeeper
	current atomic.Pointer[View]

	contributions *mailbox.Keyed[Source, Contribution]
	reserved      *mailbox.Latest[Reserved]
	machine       *mailbox.Latest[machine]
	runtime       *mailbox.Latest[RuntimeState]
	images        *mailbox.Latest[[]v1.ContainerImage]
	watched       *mailbox.Latest[*v1.Node] // nil: the Node was deleted
	written       *mailbox.Latest[outcome]
	pings         mailbox.Wakeup
	flushes       chan chan struct{}
	podCIDRs      *mailbox.Latest[string] // read by the runtime's goroutine

	// Only the loop touches the rest.
	facts    facts
	seen     *v1.Node // as last seen, even if deleted since; nil before any answer
	writer   writer
	flushing []chan struct{}
}

// New reads the machine's facts and makes the first View. It calls neither the
// apiserver nor the runtime.
func New(opts Options) (*Actor, error) {
	m, err := readMachine(hostFS, opts.RootDir)
	if err != nil {
		return nil, fmt.Errorf("read the machine's size: %w", err)
	}
	if m.addresses, err = findAddresses(context.Background(), opts.Settings); err != nil {
		opts.Log.Warn("The node has no address yet", "err", err)
	}
	core, err := apiclient.New(opts.API)
	if err != nil {
		return nil, err
	}
	a := &Actor{
		opts:          opts,
		nodes:         core.Nodes(),
		contributions: mailbox.NewKeyed[Source, Contribution](),
		reserved:      mailbox.NewLatest[Reserved](),
		machine:       mailbox.NewLatest[machine](),
		runtime:       mailbox.NewLatest[RuntimeState](),
		images:        mailbox.NewLatest[[]v1.ContainerImage](),
		watched:       mailbox.NewLatest[*v1.Node](),
		written:       mailbox.NewLatest[outcome](),
		pings:         make(mailbox.Wakeup),
		flushes:       make(chan chan struct{}),
		podCIDRs:      mailbox.NewLatest[string](),
		facts:         facts{Settings: opts.Settings, version: opts.Version, features: opts.DeclaredFeatures, machine: m, contributions: map[Source]Contribution{}},
	}
	if a.lease, err = newLeaseKeeper(opts, a.Current); err != nil {
		return nil, fmt.Errorf("make the lease's client: %w", err)
	}
	a.current.Store(a.facts.view(nil))
	if err := opts.Reserved.Check(a.Current().Capacity); err != nil {
		return nil, err
	}
	return a, nil
}

// Current returns the newest View. It never blocks.
func (a *Actor) Current() *View { return a.current.Load() }

// SetReserved changes what is kept from pods. It never blocks.
func (a *Actor) SetReserved(r Reserved) { a.reserved.Put(r) }

// Ping returns once the loop has come round.
func (a *Actor) Ping(ctx context.Context) error { return a.pings.Ping(ctx) }

func (a *Actor) Run(ctx context.Context) {
	if err := tuneKernel("/proc/sys", a.opts.ProtectKernel); err != nil {
		a.opts.Log.Warn("The kernel's settings are not those that pods expect", "err", err)
	}
	var effects sync.WaitGroup
	defer effects.Wait()
	for _, run := range []func(context.Context){a.watchNode, a.watchRuntime, a.watchImages, a.watchMachine, a.lease.run} {
		effects.Go(func() { run(ctx) })
	}
	a.event(v1.EventTypeNormal, "Starting", "Starting resizelet.")

	due := time.NewTimer(a.opts.ReportPeriod)
	defer due.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.contributions.Ready():
		case a.facts.Reserved = <-a.reserved.C():
		case a.facts.machine = <-a.machine.C():
		case a.facts.runtime = <-a.runtime.C():
		case a.facts.images = <-a.images.C():
		case node := <-a.watched.C():
			a.observe(node)
		case out := <-a.written.C():
			a.finishWrite(out, time.Now())
		case done := <-a.flushes:
			a.flushing = append(a.flushing, done)
		case <-a.pings:
			continue
		case <-due.C:
		}
		for _, item := range a.contributions.Take() {
			a.facts.contributions[item.Key] = item.Value
		}
		a.settleVolumes()
		a.publish()
		now := time.Now()
		if write := a.nextWrite(now); write != nil {
			effects.Go(func() { a.written.Put(write(ctx)) })
		} else if at, ok := a.writer.nextCheck(now); ok {
			due.Reset(time.Until(at))
		}
		a.finishFlushes(now)
	}
}

func (a *Actor) publish() {
	view := a.facts.view(a.seen)
	if reflect.DeepEqual(view, a.Current()) {
		return
	}
	a.current.Store(view)
	if a.opts.OnChange != nil {
		a.opts.OnChange(view)
	}
}

// Reference is the subject of a node's events. kubectl describe finds them under
// the node's name as the UID.
func Reference(name string) *v1.ObjectReference {
	return &v1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: name, UID: types.UID(name)}
}

func (a *Actor) event(kind, reason, message string) {
	a.opts.Recorder.Event(Reference(a.opts.Name), kind, reason, message)
}
