package node

import (
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeletapis "k8s.io/kubelet/pkg/apis"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
)

const (
	// agentLabel lets a pod that needs the kubelet keep away.
	agentLabel = "resizelet.io/agent"

	readyMessage = "resizelet is posting ready status"

	attachAnnotation     = "volumes.kubernetes.io/controller-managed-attach-detach"
	providedIPAnnotation = "alpha.kubernetes.io/provided-node-ip"
	uninitializedTaint   = "node.cloudprovider.kubernetes.io/uninitialized"

	// runtimeGrace is how long a Ready node stays so while its runtime does not
	// answer. Containers outlive a restart of the runtime, and a NotReady node
	// takes all of its pods out of their Services.
	runtimeGrace = 30 * time.Second
)

// HasAgentLabel reports whether a Node is marked as resizelet's.
func HasAgentLabel(node *v1.Node) bool { return node.Labels[agentLabel] != "" }

// PostedReady reports whether a Node is Ready by resizelet's word, and not by that of
// a kubelet before it.
func PostedReady(node *v1.Node) bool {
	ready := condition(node, v1.NodeReady)
	return ready.Status == v1.ConditionTrue && ready.Message == readyMessage
}

func (f *facts) newNode(now time.Time) *v1.Node {
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: f.Name, Labels: f.labels()},
		Spec:       v1.NodeSpec{ProviderID: f.ProviderID, Taints: slices.Clone(f.Taints)},
	}
	uninitialized := v1.Taint{Key: uninitializedTaint, Value: "true", Effect: v1.TaintEffectNoSchedule}
	if f.ExternalCloud && !slices.ContainsFunc(f.Taints, func(t v1.Taint) bool { return t.MatchTaint(&uninitialized) }) {
		node.Spec.Taints = append(node.Spec.Taints, uninitialized)
	}
	return f.desired(node, now)
}

func (f *facts) labels() map[string]string {
	labels := map[string]string{
		v1.LabelHostname:      f.Name,
		kubeletapis.LabelOS:   runtime.GOOS,
		kubeletapis.LabelArch: runtime.GOARCH,
	}
	maps.Copy(labels, f.Labels)
	return labels
}

// relabel sets the well-known labels of a Node that was there before the daemon
// started. Any other label is by now the administrator's.
func (f *facts) relabel(node *v1.Node) {
	wellKnown := kubeletapis.KubeletLabels()
	for key, value := range f.labels() {
		if slices.Contains(wellKnown, key) {
			metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
		}
	}
}

// desired returns a copy of base with the node's own fields brought up to date.
// It equals base if they already were.
func (f *facts) desired(base *v1.Node, now time.Time) *v1.Node {
	node := base.DeepCopy()
	metav1.SetMetaDataLabel(&node.ObjectMeta, v1.LabelOSStable, runtime.GOOS)
	metav1.SetMetaDataLabel(&node.ObjectMeta, v1.LabelArchStable, runtime.GOARCH)
	metav1.SetMetaDataLabel(&node.ObjectMeta, agentLabel, "resizelet")
	f.annotate(node)

	status := &node.Status
	status.Capacity, status.Allocatable = f.resources(status)
	status.Addresses = f.addresses(status.Addresses)
	status.DaemonEndpoints.KubeletEndpoint.Port = f.Port
	status.DeclaredFeatures = slices.Sorted(slices.Values(f.features))
	status.VolumesInUse = f.volumesInUse(status.VolumesInUse)
	if f.images != nil {
		status.Images = f.images
	}
	f.describeMachine(&status.NodeInfo)
	f.describeRuntime(status)
	for _, c := range append(f.contributedConditions(), f.ready(base, now)) {
		setCondition(status, c, now)
	}
	return node
}

func (f *facts) annotate(node *v1.Node) {
	delete(node.Annotations, attachAnnotation)
	if f.ControllerAttaches {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, attachAnnotation, "true")
	}
	delete(node.Annotations, costapi.ServingKey)
	if key := f.servingKey(); key != "" {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, costapi.ServingKey, key)
	}
	delete(node.Annotations, providedIPAnnotation)
	if ips := f.givenIPs(); f.ExternalCloud && len(ips) > 0 {
		texts := make([]string, len(ips))
		for i, ip := range ips {
			texts[i] = ip.String()
		}
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, providedIPAnnotation, strings.Join(texts, ","))
	}
}

func (f *facts) describeMachine(info *v1.NodeSystemInfo) {
	m := f.machine
	info.MachineID, info.SystemUUID, info.BootID = m.machineID, m.systemUUID, m.bootID
	info.KernelVersion, info.OSImage = m.kernel, m.osImage
	info.OperatingSystem, info.Architecture = runtime.GOOS, runtime.GOARCH
	info.KubeletVersion = f.version
	info.Swap = nil
	if m.swap > 0 {
		info.Swap = &v1.NodeSwapStatus{Capacity: &m.swap}
	}
}

func (f *facts) describeRuntime(status *v1.NodeStatus) {
	r := f.runtime
	if r.Name == "" {
		return
	}
	status.NodeInfo.ContainerRuntimeVersion = r.Name + "://" + r.Version
	status.Features = &v1.NodeFeatures{SupplementalGroupsPolicy: &r.SupplementalGroupsPolicy}
	status.RuntimeHandlers = nil
	for _, h := range r.Handlers {
		status.RuntimeHandlers = append(status.RuntimeHandlers, v1.NodeRuntimeHandler{
			Name:     h.Name,
			Features: &v1.NodeRuntimeHandlerFeatures{RecursiveReadOnlyMounts: &h.RecursiveReadOnlyMounts, UserNamespaces: &h.UserNamespaces},
		})
	}
}

// ready has the kubelet's reasons, which alerts and autoscalers match.
func (f *facts) ready(base *v1.Node, now time.Time) v1.NodeCondition {
	r := f.runtime
	ready := v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionFalse, Reason: "KubeletNotReady"}
	switch was := condition(base, v1.NodeReady); {
	case f.contributedNotReady() != "":
		ready.Message = f.contributedNotReady()
	case was.Status == v1.ConditionTrue && now.Sub(r.SilentSince) < runtimeGrace:
		ready = was
	case !r.Health.Ready:
		ready.Message = r.Health.Reason
	case !r.Network.Ready:
		ready.Message = r.Network.Reason
	default:
		ready.Status, ready.Reason, ready.Message = v1.ConditionTrue, "KubeletReady", readyMessage
	}
	return ready
}

// condition is the zero condition if the Node has none of that kind.
func condition(node *v1.Node, kind v1.NodeConditionType) v1.NodeCondition {
	for _, c := range node.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return v1.NodeCondition{}
}

func setCondition(status *v1.NodeStatus, c v1.NodeCondition, now time.Time) {
	c.LastHeartbeatTime, c.LastTransitionTime = metav1.NewTime(now), metav1.NewTime(now)
	for i, old := range status.Conditions {
		if old.Type == c.Type {
			if old.Status == c.Status {
				c.LastHeartbeatTime, c.LastTransitionTime = old.LastHeartbeatTime, old.LastTransitionTime
			}
			status.Conditions[i] = c
			return
		}
	}
	status.Conditions = append(status.Conditions, c)
}

// heartbeat marks the daemon's own conditions as confirmed.
func (f *facts) heartbeat(node *v1.Node, now time.Time) {
	own := f.ownConditions()
	for i, c := range node.Status.Conditions {
		if slices.Contains(own, c.Type) {
			node.Status.Conditions[i].LastHeartbeatTime = metav1.NewTime(now)
		}
	}
}
