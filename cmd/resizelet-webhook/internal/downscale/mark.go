package downscale

import (
	"encoding/json"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
)

// maxMarkLife also ends a mark that claims to last longer.
const maxMarkLife = 10 * time.Minute

// scaleDown names one fall of a ReplicaSet's replicas.
type scaleDown struct {
	ReplicaSet string `json:"replicaSet"`
	// Generation is the one that the ReplicaSet has once the change is stored.
	Generation int64 `json:"generation"`
	Replicas   int32 `json:"replicas"`
}

// mark says that a pod's deletion cost is the webhook's.
type mark struct {
	scaleDown
	// Cost tells the webhook's cost from one that a user has written over it.
	Cost    int32     `json:"cost"`
	Expires time.Time `json:"expires"`
}

func isMarked(pod *metav1.ObjectMeta) bool {
	_, marked := pod.Annotations[costapi.Mark]
	return marked
}

// markOf returns a pod's mark, if it can be read and the cost is still its own.
func markOf(pod *metav1.ObjectMeta) (m mark, ok bool) {
	if json.Unmarshal([]byte(pod.Annotations[costapi.Mark]), &m) != nil {
		return m, false
	}
	return m, pod.Annotations[costapi.Cost] == strconv.Itoa(int(m.Cost))
}

// liveMark is markOf for a mark that has not expired and is for the pod's owner.
func liveMark(pod *metav1.ObjectMeta, now time.Time) (mark, bool) {
	m, ok := markOf(pod)
	left, owner := m.Expires.Sub(now), metav1.GetControllerOfNoCopy(pod)
	return m, ok && left > 0 && left <= maxMarkLife && owner != nil && owner.Name == m.ReplicaSet
}

// hasUsersCost reports whether a pod's cost is neither its node's nor a mark's.
func hasUsersCost(pod *metav1.ObjectMeta) bool {
	_, marked := markOf(pod)
	return costapi.Foreign(pod.Annotations) && !marked
}

// costOf is a pod's cost as the controller reads it.
func costOf(pod *metav1.ObjectMeta) int64 {
	cost, _ := strconv.ParseInt(pod.Annotations[costapi.Cost], 10, 32) // none counts as 0
	return cost
}

func (m mark) edit() costapi.Edit {
	text, _ := json.Marshal(m) // it always encodes
	return costapi.Edit{costapi.Mark: new(string(text)), costapi.Cost: new(strconv.Itoa(int(m.Cost)))}
}

// unmark takes a mark off, and puts back the cost that the node had published.
func unmark(pod *metav1.ObjectMeta) costapi.Edit {
	edit := costapi.Edit{costapi.Mark: nil}
	if _, ours := markOf(pod); ours {
		edit[costapi.Cost] = nil
		// The apiserver would refuse a cost in any other form, and the mark would stay.
		if published, err := strconv.ParseInt(pod.Annotations[costapi.Published], 10, 32); err == nil {
			edit[costapi.Cost] = new(strconv.FormatInt(published, 10))
		}
	}
	return edit
}
