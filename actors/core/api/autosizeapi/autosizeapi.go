// Package autosizeapi is what a node and the Autosizer's controller agree on. Both
// write through pods/status, so a node needs no new permission.
//
//	controller ── Settings, in an annotation ──► node
//	controller ◄── Report, in a condition ────── node
//	controller ── a patch of pods/resize ──────► node
//
// Each message is the whole present state, so one that is lost or repeated does no harm.
// Neither binds its reader. A node or a user can write the annotation, so the
// controller takes its bounds from the Autosizer alone, and treats a Report as input
// from outside.
//
// The node keeps each container's recent usage, and decides its size. The controller
// keeps what outlives a pod: the targets of a workload's containers.
//
// CPU is in millicores and memory in bytes.
package autosizeapi

import (
	"encoding/json"
	"fmt"

	"github.com/resizelet/resizelet/actors/core/resources"
)

const (
	// maxEncoded bounds a message, and maxAmount each figure in it.
	maxEncoded = 64 << 10
	maxAmount  = 1 << 50
)

// ByResource holds a value for CPU and one for memory.
type ByResource[T comparable] struct {
	CPU    T `json:"cpu,omitzero"`
	Memory T `json:"memory,omitzero"`
}

// Of points to a resource's value.
func (b *ByResource[T]) Of(r resources.Resource) *T {
	if r == resources.CPU {
		return &b.CPU
	}
	return &b.Memory
}

// Size is a request and a limit. Zero stands for one that the container does not have.
type Size struct {
	Request int64 `json:"request,omitempty"`
	Limit   int64 `json:"limit,omitempty"`
}

func SizeOf(p resources.RequestLimit) Size { return Size{p.Request.Value(), p.Limit.Value()} }

// Onto returns p with this size. What is zero or unchanged stays as p has it.
func (s Size) Onto(p resources.RequestLimit) resources.RequestLimit {
	if s.Request != 0 && s.Request != p.Request.Value() {
		p.Request = resources.Exactly(s.Request)
	}
	if s.Limit != 0 && s.Limit != p.Limit.Value() {
		p.Limit = resources.Exactly(s.Limit)
	}
	return p
}

func encode[T Settings | Report](message T) string {
	text, _ := json.Marshal(message) // these types always encode
	return string(text)
}

// decode ignores fields that it does not know, so either program can be upgraded first.
func decode[T Settings | Report](text string, message *T) error {
	if len(text) > maxEncoded {
		return fmt.Errorf("it has %d bytes, and at most %d are read", len(text), maxEncoded)
	}
	return json.Unmarshal([]byte(text), message)
}

func checkAmounts(container string, amounts ...int64) error {
	for _, n := range amounts {
		if n < 0 || n > maxAmount {
			return fmt.Errorf("container %q: the amount %d is out of range", container, n)
		}
	}
	return nil
}
