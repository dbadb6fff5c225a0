package record

import "time"

// OOMKills is the kernel's OOM kills in all the instances of one container.
type OOMKills struct {
	Count uint64  `json:"count"`
	Last  OOMKill `json:"last"`

	// The rest is about the instance of the last kill, so that none is counted twice.
	ID         string `json:"id"`
	Attempt    uint32 `json:"attempt,omitempty"`
	InInstance uint64 `json:"inInstance"`
	Exited     bool   `json:"exited,omitempty"`
}

// OOMKill is what is known of one kill. Memory is in bytes, and 0 if there is no figure.
type OOMKill struct {
	At    time.Time `json:"at"`
	Fatal bool      `json:"fatal,omitempty"` // it ended the container
	Limit int64     `json:"limit,omitempty"`
	// Peak is the most that the instance had used. PodPeak stands in for it if its cgroup was gone.
	Peak    int64 `json:"peak,omitempty"`
	PodPeak int64 `json:"podPeak,omitempty"`
	// ShrunkAt is when a recent resize lowered the limit from ShrunkFrom; zero if none did.
	ShrunkAt   time.Time `json:"shrunkAt,omitzero"`
	ShrunkFrom int64     `json:"shrunkFrom,omitempty"`
}
