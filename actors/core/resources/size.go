// Package resources is the vocabulary of a resize: amounts of CPU and memory, the
// size of a container and of a pod, and their sums. It is pure arithmetic.
package resources

import (
	"fmt"
	"math"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Resource is something that a resize can change.
type Resource uint8

// CPU is counted in millicores, and Memory in bytes.
const (
	CPU Resource = iota
	Memory
)

var All = [...]Resource{CPU, Memory}

// Name is the resource's name in the API.
func (r Resource) Name() v1.ResourceName {
	if r == CPU {
		return v1.ResourceCPU
	}
	return v1.ResourceMemory
}

func (r Resource) String() string { return string(r.Name()) }

// most caps every amount. It is far beyond any node, and leaves room to add up
// thousands of amounts, and to turn millicores into a quota, without overflow.
const most = 1 << 50

// Amount is one figure of a size. It remembers how it was written, so that
// status can show the user's own quantity. The zero Amount is an absent one.
type Amount struct {
	value int64
	text  string
}

// AmountOf converts a quantity, rounding a fraction up.
func (r Resource) AmountOf(q resource.Quantity) Amount {
	a := Amount{value: most, text: q.String()}
	switch {
	case q.Sign() <= 0:
		a.value = 0
	case r == CPU && q.CmpInt64(most/1000) < 0:
		a.value = q.MilliValue()
	case r == Memory && q.CmpInt64(most) < 0:
		a.value = q.Value()
	}
	return a
}

// Exactly is an amount that nobody wrote: a sum, or a reading of the kernel.
func Exactly(value int64) Amount { return Amount{value: value} }

// Value is the amount in millicores or bytes; 0 if it is absent.
func (a Amount) Value() int64 { return a.value }

// Present tells a written zero from an absent amount.
func (a Amount) Present() bool { return a != Amount{} }

// Quantity is the amount as it was written, if it was.
func (r Resource) Quantity(a Amount) resource.Quantity {
	switch {
	case a.text != "":
		return resource.MustParse(a.text) // the text came from a Quantity
	case r == CPU:
		return *resource.NewMilliQuantity(a.value, resource.DecimalSI)
	default:
		return *resource.NewQuantity(a.value, resource.BinarySI)
	}
}

// RequestLimit is the request and limit of one resource. A limit of 0 is no limit.
type RequestLimit struct {
	Request, Limit Amount
}

// Bound is the limit as a number that can be compared: no limit is the largest.
func (p RequestLimit) Bound() int64 {
	if p.Limit.value == 0 {
		return math.MaxInt64
	}
	return p.Limit.value
}

// Same reports whether two pairs mean the same, however they are written.
func (p RequestLimit) Same(q RequestLimit) bool {
	return p.Request.value == q.Request.value && p.Limit.value == q.Limit.value
}

// Within reports whether neither the request nor the limit is above q's.
func (p RequestLimit) Within(q RequestLimit) bool {
	return p.Request.value <= q.Request.value && p.Bound() <= q.Bound()
}

// Min is the smaller request with the smaller limit. Ties take q's spelling.
func (p RequestLimit) Min(q RequestLimit) RequestLimit {
	if p.Request.value < q.Request.value {
		q.Request = p.Request
	}
	if p.Bound() < q.Bound() {
		q.Limit = p.Limit
	}
	return q
}

// Max is the larger request with the larger limit. Ties take q's spelling.
func (p RequestLimit) Max(q RequestLimit) RequestLimit {
	if p.Request.value > q.Request.value {
		q.Request = p.Request
	}
	if p.Bound() > q.Bound() {
		q.Limit = p.Limit
	}
	return q
}

// Size is the requests and limits of a container or a pod, by Resource.
type Size [len(All)]RequestLimit

// SizeOf reads the CPU and memory out of a container's or a pod's resources.
func SizeOf(req v1.ResourceRequirements) Size {
	var s Size
	for _, r := range All {
		if q, ok := req.Requests[r.Name()]; ok {
			s[r].Request = r.AmountOf(q)
		}
		if q, ok := req.Limits[r.Name()]; ok {
			s[r].Limit = r.AmountOf(q)
		}
	}
	return s
}

// Onto returns a copy of req with this size's CPU and memory.
func (s Size) Onto(req v1.ResourceRequirements) v1.ResourceRequirements {
	req = *req.DeepCopy()
	for _, r := range All {
		r.set(&req.Requests, s[r].Request)
		r.set(&req.Limits, s[r].Limit)
	}
	return req
}

func (r Resource) set(list *v1.ResourceList, a Amount) {
	if !a.Present() {
		delete(*list, r.Name())
		return
	}
	if *list == nil {
		*list = v1.ResourceList{}
	}
	(*list)[r.Name()] = r.Quantity(a)
}

// Same reports whether two sizes mean the same, however they are written.
func (s Size) Same(t Size) bool { return s[CPU].Same(t[CPU]) && s[Memory].Same(t[Memory]) }

// WholeCPUs is the CPU request if that is a whole number, and otherwise 0.
func (s Size) WholeCPUs() int {
	if millicores := s[CPU].Request.value; millicores%1000 == 0 {
		return int(millicores / 1000)
	}
	return 0
}

// With returns the size with one resource replaced.
func (s Size) With(r Resource, p RequestLimit) Size {
	s[r] = p
	return s
}

// Only drops the figures that shape lacks.
func (s Size) Only(shape Size) Size {
	for _, r := range All {
		if !shape[r].Request.Present() {
			s[r].Request = Amount{}
		}
		if !shape[r].Limit.Present() {
			s[r].Limit = Amount{}
		}
	}
	return s
}

// Requests is the room that the size takes on a node.
func (s Size) Requests() Requests { return Requests{s[CPU].Request.value, s[Memory].Request.value} }

// String reads "cpu 500m:1 memory 256Mi:-", as request:limit.
func (s Size) String() string {
	show := func(r Resource, a Amount) string {
		if !a.Present() {
			return "-"
		}
		q := r.Quantity(a)
		return q.String()
	}
	return fmt.Sprintf("cpu %s:%s memory %s:%s",
		show(CPU, s[CPU].Request), show(CPU, s[CPU].Limit), show(Memory, s[Memory].Request), show(Memory, s[Memory].Limit))
}

// Requests is an amount of a node, by Resource.
type Requests [len(All)]int64

// RequestsOf reads the CPU and memory out of a resource list.
func RequestsOf(list v1.ResourceList) Requests {
	return SizeOf(v1.ResourceRequirements{Requests: list}).Requests()
}

func (a Requests) Plus(b Requests) Requests { return Requests{a[CPU] + b[CPU], a[Memory] + b[Memory]} }

func (a Requests) Minus(b Requests) Requests { return Requests{a[CPU] - b[CPU], a[Memory] - b[Memory]} }

// Max takes the larger of each resource.
func (a Requests) Max(b Requests) Requests {
	return Requests{max(a[CPU], b[CPU]), max(a[Memory], b[Memory])}
}

// Min takes the smaller of each resource.
func (a Requests) Min(b Requests) Requests {
	return Requests{min(a[CPU], b[CPU]), min(a[Memory], b[Memory])}
}

// Within reports whether no resource is above b's.
func (a Requests) Within(b Requests) bool { return a[CPU] <= b[CPU] && a[Memory] <= b[Memory] }
