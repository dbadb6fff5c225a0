// Package stats reads what the node and its pods use. CPU, memory and process
// IDs come from the kernel at the moment they are asked for; nothing is sampled
// in the background, so a node that nobody watches pays nothing. Only the size of
// volumes, which takes a walk of their files or a call to their driver, is cached.
package stats

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/paths"
	"github.com/resizelet/resizelet/actors/csi"
	"github.com/resizelet/resizelet/actors/pod/volume"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/cri/cgroup"
)

// runtimeTimeout is short because a reading can do without the runtime's part,
// and one stuck container can hang the runtime's answer for all.
const runtimeTimeout = 3 * time.Second

// Runtime knows what no cgroup shows. *cri.Client is one.
type Runtime interface {
	ImageFsInfo(ctx context.Context) (*runtimeapi.ImageFsInfoResponse, error)
	ListContainerStats(ctx context.Context, filter *runtimeapi.ContainerStatsFilter) ([]*runtimeapi.ContainerStats, error)
}

// Volumes finds a pod's volumes. *volume.Manager is one.
type Volumes interface {
	List(pod *v1.Pod) []volume.Volume
}

// Drivers measures CSI volumes. *csi.Actor is one.
type Drivers interface {
	Stats(ctx context.Context, key csi.Key) (csi.Stats, error)
}

type Options struct {
	NodeName string
	Layout   paths.Layout
	// HugePages, if set, gives the bytes of the machine's memory that do not count as available.
	HugePages func() int64
	// VolumePeriod is how long the measurement of a volume stays good.
	VolumePeriod time.Duration

	PodCache *podcache.Cache
	Cgroups  *cgroup.Tree
	Runtime  Runtime
	Volumes  Volumes
	Drivers  Drivers
	Recorder record.EventRecorder
	Log      *slog.Logger
}

// Reader takes readings. It is safe for concurrent use.
type Reader struct {
	opts    Options
	volumes meter
	rates   rates
	disks   diskReader

	imageDir atomic.Pointer[string] // nil until the runtime has named it
	asking   sync.Mutex             // held by a background question about imageDir
}

func New(opts Options) *Reader {
	return &Reader{
		opts:    opts,
		volumes: meter{period: opts.VolumePeriod, log: opts.Log, byPath: map[string]*metered{}},
	}
}

// Signals is what the node has left of everything that it can run out of.
type Signals struct {
	Memory, PodsMemory Availability
	PIDs               Availability
	DiskSignals
}

// DiskSignals is what is left on the node's filesystems.
type DiskSignals struct {
	NodeFSBytes, NodeFSInodes   Availability
	ImageFSBytes, ImageFSInodes Availability
	// SeparateImageFS says that images and writable layers have a filesystem of their own.
	SeparateImageFS bool
}

// Signals never waits for the runtime or walks a directory, and waits only a moment
// for a filesystem. With an error come the signals that could be read.
func (r *Reader) Signals() (Signals, error) {
	var l Signals
	host, errHost := readHost()
	node, errNode := r.opts.Cgroups.Node().Stats()
	pods, errPods := r.opts.Cgroups.Kubepods().Stats()
	if errHost == nil && errNode == nil {
		l.Memory = availableMemory(node, r.usableMemory(host))
	}
	if errHost == nil && errPods == nil {
		l.PodsMemory = availableMemory(pods, host.memory)
	}
	var errPIDs, errDisks error
	l.PIDs, errPIDs = readPIDs()
	l.DiskSignals, errDisks = r.disks.read(r.readDisks)
	return l, errors.Join(errHost, errNode, errPods, errPIDs, errDisks)
}

func (r *Reader) readDisks() (l DiskSignals, _ error) {
	var errImages error
	root, errRoot := readFilesystem(r.opts.Layout.Root)
	l.NodeFSBytes, l.NodeFSInodes = root.bytes, root.inodes
	if dir := r.imageDir.Load(); dir != nil {
		var images filesystem
		images, errImages = readFilesystem(*dir)
		l.ImageFSBytes, l.ImageFSInodes = images.bytes, images.inodes
		l.SeparateImageFS = errImages == nil && errRoot == nil && images.device != root.device
	} else if r.asking.TryLock() {
		go func() {
			defer r.asking.Unlock()
			_, _ = r.imageFilesystem(context.Background()) // the next reading asks again
		}()
	}
	return l, errors.Join(errRoot, errImages)
}

func (r *Reader) usableMemory(h host) int64 {
	if r.opts.HugePages == nil {
		return h.memory
	}
	return h.memory - r.opts.HugePages()
}

// availableMemory is what a cgroup has left of its limit, or of the machine.
func availableMemory(s cgroup.Stats, machine int64) Availability {
	capacity := machine
	if s.MemoryLimit > 0 {
		capacity = min(capacity, int64(s.MemoryLimit))
	}
	return Availability{Available: max(capacity-int64(s.WorkingSet), 0), Capacity: capacity}
}

// ImageDisk is the space on the filesystem that holds the images.
func (r *Reader) ImageDisk(ctx context.Context) (Availability, error) {
	images, err := r.imageFilesystem(ctx)
	return images.bytes, err
}

// imageFilesystem counts as used only what the runtime keeps there.
func (r *Reader) imageFilesystem(ctx context.Context) (filesystem, error) {
	ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
	defer cancel()
	info, err := r.opts.Runtime.ImageFsInfo(ctx)
	if err != nil {
		return filesystem{}, fmt.Errorf("find the filesystem of the images: %w", err)
	}
	if len(info.GetImageFilesystems()) == 0 {
		return filesystem{}, errors.New("the runtime names no filesystem for its images")
	}
	usage := info.GetImageFilesystems()[0]
	dir := usage.GetFsId().GetMountpoint()
	r.imageDir.Store(&dir)
	images, err := readFilesystem(dir)
	images.used = usageOf(usage)
	return images, err
}

func usageOf(u *runtimeapi.FilesystemUsage) DiskUsage {
	return DiskUsage{Bytes: int64(u.GetUsedBytes().GetValue()), Inodes: int64(u.GetInodesUsed().GetValue())}
}

// askRuntime returns the runtime's figures by container ID, or none if it fails.
func (r *Reader) askRuntime(ctx context.Context, filter *runtimeapi.ContainerStatsFilter) (byID map[string]*runtimeapi.ContainerStats, answered bool) {
	ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
	defer cancel()
	list, err := r.opts.Runtime.ListContainerStats(ctx, filter)
	r.note("The runtime gave no figures for its containers", err)
	byID = make(map[string]*runtimeapi.ContainerStats, len(list))
	for _, s := range list {
		byID[s.GetAttributes().GetId()] = s
	}
	return byID, err == nil
}

// note logs why a reading has a gap.
func (r *Reader) note(what string, err error) {
	if unexpected(err) {
		r.opts.Log.Warn(what, "err", err)
	}
}

// unexpected is false for things that go away while they are being read.
func unexpected(err error) bool {
	return err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, cgroup.ErrGone) && !errors.Is(err, context.Canceled)
}
