// Package charge is the arithmetic of quota: amounts of cpu and memory, and what a pod is charged.
package charge

import (
	"math"
	"math/bits"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Resource is one that a resize can change.
type Resource int

// The resources, which index an Amount.
const (
	CPU    Resource = iota // in millicores
	Memory                 // in bytes
)

// Resources lists them all.
var Resources = [...]Resource{CPU, Memory}

func (r Resource) String() string { return [...]string{"cpu", "memory"}[r] }

// Format writes a value as a quantity that can be pasted into a patch.
func (r Resource) Format(value int64) string {
	if r == CPU {
		return resource.NewMilliQuantity(value, resource.DecimalSI).String()
	}
	decimal, binary := resource.NewQuantity(value, resource.DecimalSI).String(), resource.NewQuantity(value, resource.BinarySI).String()
	if len(binary) < len(decimal) {
		return binary
	}
	return decimal
}

// Amount is so much of each resource. No value is negative.
type Amount [len(Resources)]int64

// Max is the larger of each resource.
func (a Amount) Max(b Amount) Amount { return Amount{max(a[CPU], b[CPU]), max(a[Memory], b[Memory])} }

// Above is by how much a exceeds b, or 0, for each resource.
func (a Amount) Above(b Amount) Amount {
	return Amount{max(a[CPU]-b[CPU], 0), max(a[Memory]-b[Memory], 0)}
}

// IsZero reports whether there is none of any resource.
func (a Amount) IsZero() bool { return a == Amount{} }

func amountOf(list v1.ResourceList) Amount {
	return Amount{scaled(list.Cpu(), resource.Milli), scaled(list.Memory(), 0)}
}

// scaled saturates where Quantity would wrap round, which would make a vast request a small one.
func scaled(q *resource.Quantity, scale resource.Scale) int64 {
	if q.Cmp(*resource.NewScaledQuantity(math.MaxInt64, scale)) >= 0 {
		return math.MaxInt64
	}
	return max(q.ScaledValue(scale), 0)
}

// Sum is a running total of amounts. It has 128 bits, so that absurd requests
// cannot overflow it, and it is exact again once they have been taken out.
type Sum [len(Resources)]struct{ high, low uint64 }

// Sum is the total of a alone.
func (a Amount) Sum() (s Sum) {
	for r := range s {
		s[r].low = uint64(a[r])
	}
	return s
}

// Plus is s + t.
func (s Sum) Plus(t Sum) Sum {
	for r := range s {
		low, carry := bits.Add64(s[r].low, t[r].low, 0)
		s[r].high, s[r].low = s[r].high+t[r].high+carry, low
	}
	return s
}

// Negated is what cancels s when added to it.
func (s Sum) Negated() Sum {
	for r := range s {
		low, borrow := bits.Sub64(0, s[r].low, 0)
		s[r].high, s[r].low = -s[r].high-borrow, low
	}
	return s
}

// Amount is the total, or the greatest int64 if it is more.
func (s Sum) Amount() (a Amount) {
	for r := range s {
		a[r] = math.MaxInt64
		if s[r].high == 0 {
			a[r] = int64(min(s[r].low, math.MaxInt64))
		}
	}
	return a
}
