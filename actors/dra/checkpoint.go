package dra

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	kubeletfiles "github.com/resizelet/resizelet/store/checkpoint"
)

const checkpointName = "dra_manager_state"

var checkpointType = metav1.TypeMeta{Kind: "DRACheckpoint", APIVersion: "checkpoint.dra.kubelet.k8s.io/v1"}

// envelope is the file. Data is the JSON of a payload, and Checksum its CRC-32.
type envelope struct {
	Data     string
	Checksum uint32
}

type payload struct {
	metav1.TypeMeta
	ClaimInfoStateList []claim
}

// claim is one that a driver may have prepared.
type claim struct {
	ClaimUID  types.UID
	ClaimName string
	Namespace string
	// PodUIDs keeps its last pod until it is unprepared, as the kubelet looks at no claim without one.
	PodUIDs     sets.Set[types.UID]
	DriverState map[string]driverState

	// The kubelet ignores the rest, and drops it when it writes the file.

	// PreparedIn is the ID of the boot in which every driver prepared it. It is empty while that is in doubt.
	PreparedIn string `json:"resizeletPreparedIn,omitempty"`
	// Allocation names its devices. When its last pod is deleted by force, a claim can be given others.
	Allocation []string `json:"resizeletAllocation,omitempty"`
	// Entries has each pod's names for it in spec.resourceClaims, which otherwise only the API could tell.
	Entries map[types.UID][]string `json:"resizeletEntries,omitempty"`
}

type driverState struct{ Devices []preparedDevice }

type preparedDevice struct {
	PoolName     string
	DeviceName   string
	ShareID      *string `json:",omitempty"`
	RequestNames []string
	CDIDeviceIDs []string
}

func (c claim) name() types.NamespacedName {
	return types.NamespacedName{Namespace: c.Namespace, Name: c.ClaimName}
}

func (c claim) drivers() []string { return slices.Sorted(maps.Keys(c.DriverState)) }

// sameAllocation trusts a claim of the kubelet's, which records none.
func (c claim) sameAllocation(other claim) bool {
	return c.Allocation == nil || slices.Equal(c.Allocation, other.Allocation)
}

func (c claim) withPod(uid types.UID, entry string) claim {
	entries := map[types.UID][]string{}
	maps.Copy(entries, c.Entries)
	entries[uid] = sets.List(sets.New(entries[uid]...).Insert(entry))
	c.PodUIDs, c.Entries = c.PodUIDs.Clone().Insert(uid), entries
	return c
}

func (c claim) withoutPod(uid types.UID) claim {
	c.PodUIDs, c.Entries = c.PodUIDs.Clone().Delete(uid), maps.Clone(c.Entries)
	delete(c.Entries, uid)
	return c
}

// claims are by name, as the kubelet keeps them. Nothing in them is ever changed.
type claims map[types.NamespacedName]claim

// checkpoint is the file and what it says. A reader never waits for the disk.
type checkpoint struct {
	path    string
	writing sync.Mutex
	stored  atomic.Pointer[claims]
}

// openCheckpoint sets a damaged file aside. The pods that still run have their claims prepared again.
func openCheckpoint(rootDir string, log *slog.Logger) (*checkpoint, error) {
	c := &checkpoint{path: filepath.Join(rootDir, checkpointName)}
	c.stored.Store(&claims{})
	text, err := os.ReadFile(c.path)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	} else if err != nil {
		return nil, err
	}
	all, damage := decode(text)
	if damage != nil {
		kept, err := kubeletfiles.File{Path: c.path}.SetAside(time.Now())
		log.Error("The checkpoint of resource claims is damaged. Those of pods that have gone stay prepared", "err", damage, "kept", kept)
		return c, err
	}
	c.stored.Store(&all)
	return c, nil
}

func (c *checkpoint) all() claims { return *c.stored.Load() }

func (c *checkpoint) pods() sets.Set[types.UID] {
	uids := sets.New[types.UID]()
	for _, claim := range c.all() {
		maps.Copy(uids, claim.PodUIDs)
	}
	return uids
}

// put stores a claim, or forgets one that has no pod. If it fails, nothing has changed.
func (c *checkpoint) put(changed claim) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	all := maps.Clone(c.all())
	if all[changed.name()] = changed; len(changed.PodUIDs) == 0 {
		delete(all, changed.name())
	}
	text, err := encode(all)
	if err == nil {
		err = kubeletfiles.File{Path: c.path}.Write(text)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", c.path, err)
	}
	c.stored.Store(&all)
	return nil
}

func encode(all claims) ([]byte, error) {
	list := slices.SortedFunc(maps.Values(all), func(a, b claim) int { return cmp.Compare(a.ClaimUID, b.ClaimUID) })
	data, err := json.Marshal(payload{checkpointType, list})
	if err != nil {
		return nil, err
	}
	return json.Marshal(envelope{string(data), crc32.ChecksumIEEE(data)})
}

func decode(text []byte) (claims, error) {
	var file envelope
	if err := json.Unmarshal(text, &file); err != nil {
		return nil, err
	}
	if crc32.ChecksumIEEE([]byte(file.Data)) != file.Checksum {
		return nil, errors.New("its checksum is wrong")
	}
	var data payload
	if err := json.Unmarshal([]byte(file.Data), &data); err != nil {
		return nil, err
	}
	if data.TypeMeta != checkpointType {
		return nil, fmt.Errorf("it is a %.64q of %.64q", data.Kind, data.APIVersion)
	}
	all := claims{}
	for _, c := range data.ClaimInfoStateList {
		all[c.name()] = c
	}
	return all, nil
}
