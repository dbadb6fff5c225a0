package router

import (
	"time"

	"github.com/resizelet/resizelet/actors/pod/plan"
)

// SetNode passes the node's state on to every pod. The pause and the settings for
// shrinks are the operator's, and stay as they are.
func (r *Router) SetNode(node plan.Node) {
	r.changeNode("state", func(n *plan.Node) {
		node.Paused, node.ShrinkWatch, node.ShrinkPatience = n.Paused, n.ShrinkWatch, n.ShrinkPatience
		*n = node
	})
}

// SetPaused holds every running container at the size that it has, or lets go.
func (r *Router) SetPaused(paused bool) {
	r.changeNode("pause", func(n *plan.Node) { n.Paused = paused })
}

// SetShrinkWatch changes how long usage is watched before a memory limit is lowered.
func (r *Router) SetShrinkWatch(watch time.Duration) {
	r.changeNode("watch", func(n *plan.Node) { n.ShrinkWatch = watch })
}

// SetShrinkPatience changes how long a shrink that is held out of caution shows no Error.
func (r *Router) SetShrinkPatience(patience time.Duration) {
	r.changeNode("patience", func(n *plan.Node) { n.ShrinkPatience = patience })
}

func (r *Router) changeNode(part string, change func(*plan.Node)) {
	r.inbox.Put(subject{nodeTopic, part}, func() {
		before := r.node
		if change(&r.node); !before.Equal(r.node) {
			for _, route := range r.routes {
				route.actor.SetNode(r.node)
			}
		}
	})
}
