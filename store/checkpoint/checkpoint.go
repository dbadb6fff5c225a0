// Package checkpoint reads and writes the two files in which the kubelet keeps
// its containers' sizes, in the formats of Kubernetes 1.34 to 1.37.
//
// A file that is written here has one more key, which the kubelet ignores when it
// reads and drops when it writes. So a file says by itself who wrote it last.
package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/dump"
	strictjson "sigs.k8s.io/json"
)

// Why a file has no entries.
var (
	ErrUnknown = errors.New("the checkpoint's format is unknown") // it is another release's
	ErrDamaged = errors.New("the checkpoint is damaged")
)

// Entries has the sizes of each pod.
type Entries map[types.UID]Entry

// Entry is one pod's part of a file. A kubelet ignores the keys of later releases.
type Entry struct {
	ContainerResources   map[string]v1.ResourceRequirements
	PodLevelResources    *v1.ResourceRequirements      `json:",omitempty"` // from 1.35
	EmptyDirVolumeLimits map[string]*resource.Quantity `json:",omitempty"` // from 1.37
}

// Format is what a kubelet expects of an entry.
type Format string

const (
	// ContainerLevel has only what the containers' own specs say.
	ContainerLevel Format = ""
	// PodLevel is for a kubelet that resizes pod-level resources. An actuated container with
	// no limit of its own has its pod's.
	PodLevel Format = "podLevel"
)

// Author is who wrote a file last.
type Author uint8

const (
	Nobody Author = iota // there is no file, or it is too damaged to say
	Kubelet
	Resizelet
)

const signature = "resizelet"

type envelope struct {
	Data      string `json:"data"`
	Checksum  uint64 `json:"checksum"`
	WrittenBy string `json:"writtenBy,omitempty"`
}

type payload struct {
	Entries Entries `json:"entries,omitempty"`
}

func checksum(data string) uint64 {
	h := fnv.New32a()
	_, _ = h.Write([]byte(dump.ForHash(data)))
	return uint64(h.Sum32())
}

func encode(entries Entries) ([]byte, error) {
	data, err := json.Marshal(payload{entries})
	if err != nil {
		return nil, err
	}
	return json.Marshal(envelope{Data: string(data), Checksum: checksum(string(data)), WrittenBy: signature})
}

func decode(text []byte) (Entries, Author, error) {
	if !json.Valid(text) {
		return nil, Nobody, fmt.Errorf("%w: the file is not JSON", ErrDamaged)
	}
	var outer envelope
	var inner payload
	err := decodeStrictly(text, &outer)
	if err == nil && outer.Checksum != checksum(outer.Data) {
		return nil, Nobody, fmt.Errorf("%w: the checksum does not match", ErrDamaged)
	}
	signed := outer.WrittenBy != ""
	if err != nil && signed {
		return nil, Nobody, fmt.Errorf("%w: the keys are not those that were written", ErrDamaged)
	}
	if err == nil {
		err = decodeStrictly([]byte(outer.Data), &inner)
	}
	switch {
	case err != nil:
		return nil, Kubelet, err
	case signed:
		return inner.Entries, Resizelet, nil
	}
	return inner.Entries, Kubelet, nil
}

// decodeStrictly refuses a key that it does not know, since writing the file
// again would lose it.
func decodeStrictly[T envelope | payload](text []byte, into *T) error {
	objections, err := strictjson.UnmarshalStrict(text, into)
	if err == nil && len(objections) > 0 {
		err = objections[0]
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnknown, err)
	}
	return nil
}
