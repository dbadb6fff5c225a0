package node

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// Source names a part of the daemon that contributes to the Node's status.
type Source string

// Contribution is one source's share of the Node's status.
type Contribution struct {
	// Conditions are of types that no other source has. The actor sets their times.
	// One that is left out later stays on the Node, so end it by its status.
	Conditions []v1.NodeCondition
	// NotReady, if set, is why the Node is not Ready.
	NotReady string
	// VolumesInUse may come from one source only. Until it has, the Node keeps its list.
	VolumesInUse *VolumesInUse
	// Devices may come from one source only.
	Devices *Devices
	// ServingKey is the fingerprint of the HTTPS API's key. It may come from one source only.
	ServingKey string
}

// Contribute replaces what the source gave before. It never blocks, and what is
// given before Run is part of the first write.
func (a *Actor) Contribute(source Source, c Contribution) { a.contributions.Put(source, c) }

func (f *facts) contributedConditions() (conditions []v1.NodeCondition) {
	for _, source := range slices.Sorted(maps.Keys(f.contributions)) {
		conditions = append(conditions, f.contributions[source].Conditions...)
	}
	return conditions
}

// ownConditions lists the types of condition that the daemon keeps.
func (f *facts) ownConditions() (kinds []v1.NodeConditionType) {
	for _, c := range f.contributedConditions() {
		kinds = append(kinds, c.Type)
	}
	return append(kinds, v1.NodeReady)
}

func (f *facts) contributedNotReady() string {
	for _, source := range slices.Sorted(maps.Keys(f.contributions)) {
		if why := f.contributions[source].NotReady; why != "" {
			return why
		}
	}
	return ""
}

func (f *facts) servingKey() string {
	for _, c := range f.contributions {
		if c.ServingKey != "" {
			return c.ServingKey
		}
	}
	return ""
}
