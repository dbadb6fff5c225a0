package router

import "k8s.io/apimachinery/pkg/types"

// RemoveDeadContainers frees the disk space of the containers that a pod can do without.
func (r *Router) RemoveDeadContainers(uid types.UID) {
	r.inbox.Put(subject{evictionTopic, "containers of " + string(uid)}, func() {
		if route := r.routes[uid]; route != nil {
			route.actor.RemoveDeadContainers()
		}
	})
}
