package units

// MemoryControls are the values of cgroup v2, beside the limit, that follow a memory
// size. All are in bytes.
type MemoryControls struct {
	Protection
	High int64 // or None
	Swap int64 // of a container only
}

// Protection is how much of a cgroup's memory the kernel must not reclaim, and how
// much it reclaims only as a last resort.
type Protection struct{ Min, Low int64 }
