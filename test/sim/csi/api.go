package csi

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/csi/plan"
)

type api struct {
	down  bool
	inUse []v1.UniqueVolumeName
}

// reconcile is the controller: it attaches what the API's pods name, and detaches the
// rest unless the Node has it in use.
func (w *world) reconcile() {
	w.after(w.latency(), func() {
		for _, v := range w.volumes {
			named := slices.ContainsFunc(v.mounts, func(m *mount) bool { return m.pod.inAPI })
			if attached := named || v.attached && slices.Contains(w.api.inUse, v.name); v.attaches() && !w.api.down && attached != v.attached {
				w.log("%s: attached %v", v, attached)
				v.attached = attached
			}
		}
		if w.daemon != nil {
			w.daemon.node.turn()
		}
	})
}

// nodeWriter stands in for the node actor: it has one write in flight.
type nodeWriter struct {
	*daemon
	contributed plan.InUse
	busy        bool
	settled     *plan.InUse
}

func (n *nodeWriter) turn() {
	if n.api.down {
		return
	}
	if !n.busy || n.sabotage == trustsAStaleNode {
		n.settled = &plan.InUse{Revision: n.contributed.Revision, Names: n.api.inUse}
	}
	view := plan.Node{InUse: *n.settled}
	for _, v := range n.volumes {
		if v.attached {
			view.Attached = append(view.Attached, v.name)
		}
	}
	n.post("node", func() { n.state.SetNode(view) })
	names := n.contributed.Names
	if n.busy || n.contributed.Revision == 0 || slices.Equal(names, n.api.inUse) {
		return
	}
	n.busy = true
	n.later(n.latency(), func() {
		if !n.api.down {
			n.log("volumesInUse: %v", names)
			n.api.inUse = names
			n.reconcile()
		}
		n.later(n.latency(), func() {
			n.busy = false
			n.turn()
		})
	})
}
