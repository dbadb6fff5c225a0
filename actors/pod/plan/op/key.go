package op

import (
	"github.com/resizelet/resizelet/actors/core/resources"
)

// Key names what a step works on. Steps with the same key run one at a time, and
// share a back-off.
type Key struct {
	Kind Kind
	Of   string // a container's or a preparer's name, or a runtime ID; empty for the pod
}

// Kind is the sort of work that a Key is for.
type Kind uint8

const (
	RelistKind Kind = iota
	InspectKind
	AdmitKind
	SaveKind
	SetUpKind
	PrepareKind
	SandboxKind
	PullKind
	StartKind
	HookKind
	StopKind
	ProbeKind
	RemoveKind
	CPUKind
	MemoryKind
	UpdateKind
	SampleKind
	ReadCgroupsKind
	ResizeHookKind
	CheckStartKind
	kinds // how many there are
)

func (Relist) Key() Key { return Key{Kind: RelistKind} }

func (s Inspect) Key() Key { return Key{InspectKind, s.ID} }

func (Admit) Key() Key { return Key{Kind: AdmitKind} }

func (Save) Key() Key { return Key{Kind: SaveKind} }

func (CreateCgroup) Key() Key { return Key{Kind: SetUpKind} }

func (s Prepare) Key() Key { return Key{PrepareKind, s.Preparer} }

func (ResizeVolumes) Key() Key { return Key{PrepareKind, Volumes} }

func (RunSandbox) Key() Key { return Key{Kind: SandboxKind} }

func (s StopSandbox) Key() Key { return Key{StopKind, s.ID} }

func (s RemoveSandbox) Key() Key { return Key{RemoveKind, s.ID} }

func (s FindImage) Key() Key { return Key{PullKind, s.Container} }

func (s Pull) Key() Key { return Key{PullKind, s.Container} }

func (s Start) Key() Key { return Key{StartKind, s.Container} }

func (s CheckStart) Key() Key { return Key{CheckStartKind, s.ID} }

func (s PostStart) Key() Key { return Key{HookKind, s.ID} }

func (s PreStop) Key() Key { return Key{StopKind, s.ID} }

func (s Stop) Key() Key { return Key{StopKind, s.ID} }

func (s Probe) Key() Key { return Key{ProbeKind, s.ID} }

func (s Remove) Key() Key { return Key{RemoveKind, s.ID} }

func (Release) Key() Key { return Key{Kind: SetUpKind} }

func (Purge) Key() Key { return Key{Kind: SetUpKind} }

// WriteKey is the key of a Write.
func WriteKey(r resources.Resource, id string) Key {
	if r == resources.CPU {
		return Key{CPUKind, id}
	}
	return Key{MemoryKind, id}
}

func (s Write) Key() Key { return WriteKey(s.Resource, s.ID) }

func (s Update) Key() Key { return Key{UpdateKind, s.ID} }

func (s SetCPUs) Key() Key { return Key{UpdateKind, s.ID} }

func (s SampleMemory) Key() Key { return Key{SampleKind, s.ID} }

func (ReadCgroups) Key() Key { return Key{Kind: ReadCgroupsKind} }

func (s ResizeHook) Key() Key { return Key{ResizeHookKind, s.ID} }
