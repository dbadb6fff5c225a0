package plan

import (
	"time"

	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

type (
	Write             = op.Write
	Update            = op.Update
	SampleMemory      = op.SampleMemory
	ExecProbe         = op.ExecProbe
	ReadCgroups       = op.ReadCgroups
	ContainerState    = op.ContainerState
	ContainerInstance = op.ContainerInstance
	Sandbox           = op.Sandbox
	Step              = op.Step
	Relist            = op.Relist
	Inspect           = op.Inspect
	Admit             = op.Admit
	Save              = op.Save
	CreateCgroup      = op.CreateCgroup
	SyncVolumes       = op.SyncVolumes
	ResizeVolumes     = op.ResizeVolumes
	VolumeSizes       = op.VolumeSizes
	RunSandbox        = op.RunSandbox
	StopSandbox       = op.StopSandbox
	RemoveSandbox     = op.RemoveSandbox
	Pull              = op.Pull
	Start             = op.Start
	Target            = op.Target
	PostStart         = op.PostStart
	PreStop           = op.PreStop
	Stop              = op.Stop
	Probe             = op.Probe
	Remove            = op.Remove
	Release           = op.Release
	Purge             = op.Purge
	Key               = op.Key
	Kind              = op.Kind
	Outcome           = op.Outcome
	Failure           = op.Failure
	Class             = op.Class
	ProbeResult       = op.ProbeResult
)

const (
	Created         = op.Created
	Running         = op.Running
	Exited          = op.Exited
	RelistKind      = op.RelistKind
	InspectKind     = op.InspectKind
	AdmitKind       = op.AdmitKind
	SaveKind        = op.SaveKind
	SetUpKind       = op.SetUpKind
	VolumeKind      = op.VolumeKind
	SandboxKind     = op.SandboxKind
	PullKind        = op.PullKind
	StartKind       = op.StartKind
	HookKind        = op.HookKind
	StopKind        = op.StopKind
	ProbeKind       = op.ProbeKind
	RemoveKind      = op.RemoveKind
	CPUKind         = op.CPUKind
	MemoryKind      = op.MemoryKind
	UpdateKind      = op.UpdateKind
	SampleKind      = op.SampleKind
	ReadCgroupsKind = op.ReadCgroupsKind
	Failed          = op.Failed
	Unreachable     = op.Unreachable
	Unknown         = op.Unknown
	Gone            = op.Gone
	Unverified      = op.Unverified
	InUse           = op.InUse
	Started         = op.Started
	Ready           = op.Ready
	NotReady        = op.NotReady
	Unhealthy       = op.Unhealthy
)

var WriteKey = op.WriteKey

// Done takes in the outcome of a step.
func (p *Pod) Done(o Outcome, now time.Time) {
	p.now = now
	p.leave(o)
	switch s := o.Step.(type) {
	case Write:
		p.doneWrite(s, o)
	case Update:
		p.doneUpdate(s, o)
	case Admit:
		p.doneAdmit(s, o)
	case ReadCgroups:
		p.doneReadCgroups(s, o)
	case Release:
		p.doneRelease(s, o)
	case Purge:
		p.donePurge(s, o)
	case Pull:
		p.donePull(s, o)
	case Start:
		p.doneStart(s, o)
	case PostStart:
		p.donePostStart(s, o)
	case Relist:
		p.doneRelist(s, o)
	case Inspect:
		p.doneInspect(s, o)
	case Probe:
		p.doneProbe(s, o)
	case CreateCgroup:
		p.doneCreateCgroup(s, o)
	case RunSandbox:
		p.doneRunSandbox(s, o)
	case StopSandbox:
		p.doneStopSandbox(s, o)
	case RemoveSandbox:
		p.doneRemoveSandbox(s, o)
	case Save:
		p.doneSave(s, o)
	case SampleMemory:
		p.doneSampleMemory(s, o)
	case PreStop:
		p.donePreStop(s, o)
	case Stop:
		p.doneStop(s, o)
	case Remove:
		p.doneRemove(s, o)
	case SyncVolumes:
		p.doneSyncVolumes(s, o)
	case ResizeVolumes:
		p.doneResizeVolumes(s, o)
	}
}
