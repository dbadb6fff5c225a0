package usagecache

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

// KnownGroup returns the cache's own copy of an equal group, or else the argument.
func (c *Cache) KnownGroup(group Group) Group {
	if own := c.groups[group.Name]; own == group {
		return own
	}
	return group
}

// SetGroup adds or changes a group, whose pods move with it.
func (c *Cache) SetGroup(group Group) {
	c.RemoveGroup(group)
	c.groups[group.Name] = group
	c.addUsage(group.Name, c.charged[group.Name])
}

func (c *Cache) RemoveGroup(group Group) {
	c.addUsage(group.Name, c.charged[group.Name].Negated())
	delete(c.groups, group.Name)
}

func (c *Cache) ReplaceGroups(groups []Group) {
	clear(c.groups)
	for _, group := range groups {
		c.groups[group.Name] = group
	}
	c.recount()
}

func (c *Cache) SetClass(class Class) {
	c.classes[class.Name] = class
	c.reclassify()
}

func (c *Cache) RemoveClass(class Class) {
	delete(c.classes, class.Name)
	c.reclassify()
}

func (c *Cache) ReplaceClasses(classes []Class) {
	clear(c.classes)
	for _, class := range classes {
		c.classes[class.Name] = class
	}
	c.reclassify()
}

func (c *Cache) reclassify() {
	c.defaultPriority = fallbackPriority
	found := false
	for _, class := range c.classes {
		// A race can leave two defaults, of which Kubernetes takes the lower.
		if class.Default && (!found || class.Value < c.defaultPriority) {
			c.defaultPriority, found = class.Value, true
		}
	}
	c.recount()
}

func (c *Cache) preemptible(group Group) bool {
	if group.Preemptibility == Preemptible || group.Preemptibility == NonPreemptible {
		return group.Preemptibility == Preemptible
	}
	if class, ok := c.classes[group.Class]; ok {
		return class.Value < nonPreemptiblePriority
	}
	return c.defaultPriority < nonPreemptiblePriority
}
