// Package csi is the actor that owns the node's CSI volumes: every call to a driver
// about a volume is begun here. Package plan decides their order. Each step has a
// goroutine, so the loop waits for no driver, and no pod's actor does either: it says
// what it wants, and is told when that has changed.
//
// What must outlive the daemon is on disk, in the kubelet's directories and formats.
package csi

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/actors/core/paths"
	"github.com/resizelet/resizelet/actors/csi/plan"
	"github.com/resizelet/resizelet/actors/mailbox"
	"github.com/resizelet/resizelet/actors/node"
	"github.com/resizelet/resizelet/actors/source/objects"
)

// Key names one volume in one pod.
type Key = plan.Key

// Objects fetches what calls are made from. *objects.Cache is one.
type Objects interface {
	Secret(ctx context.Context, namespace, name string) (*v1.Secret, error)
	Token(ctx context.Context, pod *v1.Pod, p *v1.ServiceAccountTokenProjection, inUse string) (objects.Token, error)
	PersistentVolumeClaim(ctx context.Context, namespace, name string) (*v1.PersistentVolumeClaim, error)
	PersistentVolume(ctx context.Context, name string) (*v1.PersistentVolume, error)
}

type Options struct {
	NodeName string
	Layout   paths.Layout
	API      *apiclient.Client
	Objects  Objects
	// Contribute gives the Node its volumesInUse. Changed tells a pod that the Status
	// of one of its volumes has changed. Neither may block.
	Contribute func(node.Source, node.Contribution)
	Changed    func(types.UID)
	Recorder   record.EventRecorder
	Log        *slog.Logger
}

// Actor is safe for concurrent use.
type Actor struct {
	opts     Options
	dirs     dirs
	inbox    *mailbox.Keyed[messageKey, message]
	statuses atomic.Pointer[map[Key]Status]
	plugins  registered
	csiNode  *csiNode

	// Only the loop touches the rest.
	state        *plan.State
	publications map[Key]*publication // those that a pod has asked for
	serving      map[string]*plugin   // by driver, as the plan has been told
	drivers      map[string]storagev1.CSIDriverSpec
	watchDrivers func() // begins that watch, once
	claims       map[plan.VolumeID]*claim
	limitPolls   map[limitPoll]context.CancelFunc
	polls        <-chan time.Time
	waiters      []*waiter
	nodeUID      types.UID
	spawn        func(func(context.Context))
}

// publication is what steps need of a volume in a pod, beside what the plan keeps.
type publication struct {
	spec       Spec
	needsGroup bool
	queries    []*query
}

// New reads what the disk has of volumes.
func New(opts Options) (*Actor, error) {
	a := &Actor{
		opts: opts, dirs: dirs{opts.Layout}, inbox: mailbox.NewKeyed[messageKey, message](),
		publications: map[Key]*publication{}, serving: map[string]*plugin{}, claims: map[plan.VolumeID]*claim{},
		limitPolls: map[limitPoll]context.CancelFunc{},
	}
	a.csiNode = newCSINode(opts, a.plugins.newest)
	a.watchDrivers = sync.OnceFunc(func() { a.spawn(a.followDrivers) })
	found, err := a.dirs.scan(opts.Log)
	if err != nil {
		return nil, err
	}
	a.state = plan.New(found, time.Now())
	a.statuses.Store(new(map[Key]Status))
	a.publish(a.state.Statuses())
	return a, nil
}

// Run serves until ctx ends, which leaves every volume as it is.
func (a *Actor) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	a.spawn = func(run func(context.Context)) { running.Go(func() { run(ctx) }) }
	a.polls = time.Tick(pollGap)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
		case <-a.inbox.Ready():
		case <-timer.C:
		}
		if ctx.Err() != nil {
			return
		}
		wake := a.sync(ctx, time.Now())
		if timer.Stop(); !wake.IsZero() {
			timer.Reset(time.Until(wake))
		}
	}
}

// sync is one pass of the loop: read the messages, plan, begin the work, report.
func (a *Actor) sync(ctx context.Context, now time.Time) (wake time.Time) {
	for _, item := range a.inbox.Take() {
		item.Value(now)
	}
	work := a.state.Next(now)
	if work.InUse != nil {
		a.opts.Contribute("csi", node.Contribution{VolumesInUse: work.InUse})
	}
	statuses := a.state.Statuses()
	a.followClaims(ctx, statuses)
	a.followLimits(ctx)
	for _, step := range work.Steps {
		j := a.newJob(step)
		a.spawn(func(ctx context.Context) { a.done(j, j.run(ctx)) })
	}
	a.publish(statuses)
	a.answer(statuses)
	return work.Wake
}

// publish replaces the snapshot before it tells the pods to read it.
func (a *Actor) publish(statuses map[Key]plan.Status) {
	next := make(map[Key]Status, len(statuses))
	for key, status := range statuses {
		s := Status{Status: status, name: key.Name}
		if p := a.publications[key]; p != nil {
			s.name, s.NeedsGroup = p.spec.Volume, p.needsGroup
		}
		next[key] = s
	}
	before := *a.statuses.Swap(&next)
	for key := range a.publications {
		if was, is := before[key], next[key]; was.Published != is.Published || was.Failure != is.Failure || was.Wait != is.Wait {
			a.opts.Changed(key.Pod)
		}
	}
	for key := range before {
		if _, still := next[key]; !still { // a static pod may have come back, and been refused meanwhile
			a.opts.Changed(key.Pod)
		}
	}
}
