package books

import "k8s.io/apimachinery/pkg/types"

const (
	fallbackPriority       = 50
	nonPreemptiblePriority = 100
)

// Preemptibility is what a group says of itself. Any other value leaves it to the priority.
type Preemptibility string

// The values that decide.
const (
	Preemptible    Preemptibility = "preemptible"
	NonPreemptible Preemptibility = "non-preemptible"
)

// Group is a PodGroup.
type Group struct {
	Name           types.NamespacedName
	Queue, Class   string
	Preemptibility Preemptibility
}

// Class is a PriorityClass.
type Class struct {
	Name    string
	Value   int32
	Default bool
}

// KnownGroup returns the books' own copy of an equal group, or else the argument.
func (b *Books) KnownGroup(group Group) Group {
	if own := b.groups[group.Name]; own == group {
		return own
	}
	return group
}

// SetGroup adds or changes a group, whose pods move with it.
func (b *Books) SetGroup(group Group) {
	b.RemoveGroup(group)
	b.groups[group.Name] = group
	b.post(group.Name, b.charged[group.Name])
}

// RemoveGroup forgets the group of that name.
func (b *Books) RemoveGroup(group Group) {
	b.post(group.Name, b.charged[group.Name].Negated())
	delete(b.groups, group.Name)
}

// ReplaceGroups sets all the groups.
func (b *Books) ReplaceGroups(groups []Group) {
	clear(b.groups)
	for _, group := range groups {
		b.groups[group.Name] = group
	}
	b.recount()
}

// SetClass adds or changes a priority class.
func (b *Books) SetClass(class Class) {
	b.classes[class.Name] = class
	b.reclassify()
}

// RemoveClass forgets the class of that name.
func (b *Books) RemoveClass(class Class) {
	delete(b.classes, class.Name)
	b.reclassify()
}

// ReplaceClasses sets all the priority classes.
func (b *Books) ReplaceClasses(classes []Class) {
	clear(b.classes)
	for _, class := range classes {
		b.classes[class.Name] = class
	}
	b.reclassify()
}

func (b *Books) reclassify() {
	b.defaultPriority = fallbackPriority
	found := false
	for _, class := range b.classes {
		// A race can leave two defaults, of which Kubernetes takes the lower.
		if class.Default && (!found || class.Value < b.defaultPriority) {
			b.defaultPriority, found = class.Value, true
		}
	}
	b.recount()
}

func (b *Books) preemptible(group Group) bool {
	if group.Preemptibility == Preemptible || group.Preemptibility == NonPreemptible {
		return group.Preemptibility == Preemptible
	}
	if class, ok := b.classes[group.Class]; ok {
		return class.Value < nonPreemptiblePriority
	}
	return b.defaultPriority < nonPreemptiblePriority
}
