package podspec

import (
	"encoding/json"
	"hash/fnv"
	"maps"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	kubelettypes "k8s.io/kubelet/pkg/types"
	"k8s.io/utils/dump"
)

// The annotations on a container in the runtime. They let it be judged and
// stopped properly after its pod has gone from the API.
const (
	hashKey          = "io.kubernetes.container.hash"
	restartCountKey  = "io.kubernetes.container.restartCount"
	messagePathKey   = "io.kubernetes.container.terminationMessagePath"
	messagePolicyKey = "io.kubernetes.container.terminationMessagePolicy"
	preStopKey       = "io.kubernetes.container.preStopHandler"
	portsKey         = "io.kubernetes.container.ports"
	deletionGraceKey = "io.kubernetes.pod.deletionGracePeriod"
	graceKey         = "io.kubernetes.pod.terminationGracePeriod"
)

// memoryRequestKey is the one annotation that a kubelet does not write. CRI has no field for a memory request.
const memoryRequestKey = "resizelet.io/created-memory-request"

// Hash identifies what a container runs. One whose recorded hash differs from
// its spec's must be replaced. Only the name and the image count.
func Hash(c *v1.Container) uint64 {
	h := fnv.New32a()
	_, _ = h.Write([]byte(dump.ForHash(toJSON(map[string]string{"name": c.Name, "image": c.Image}))))
	return uint64(h.Sum32())
}

// toJSON is for API types and strings, which always encode.
func toJSON[T any](value T) []byte {
	data, _ := json.Marshal(value)
	return data
}

func podLabels(pod *v1.Pod) map[string]string {
	return map[string]string{
		kubelettypes.KubernetesPodNameLabel:      pod.Name,
		kubelettypes.KubernetesPodNamespaceLabel: pod.Namespace,
		kubelettypes.KubernetesPodUIDLabel:       string(pod.UID),
	}
}

// sandboxLabels puts the identity last, so that a pod cannot label itself as another.
func sandboxLabels(pod *v1.Pod) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, pod.Labels)
	maps.Copy(labels, podLabels(pod))
	return labels
}

func containerLabels(pod *v1.Pod, c *v1.Container) map[string]string {
	labels := podLabels(pod)
	labels[kubelettypes.KubernetesContainerNameLabel] = c.Name
	return labels
}

func containerAnnotations(pod *v1.Pod, c *v1.Container, attempt uint32) map[string]string {
	annotations := map[string]string{
		hashKey:          strconv.FormatUint(Hash(c), 16),
		restartCountKey:  strconv.FormatUint(uint64(attempt), 10),
		messagePathKey:   c.TerminationMessagePath,
		messagePolicyKey: string(c.TerminationMessagePolicy),
		memoryRequestKey: strconv.FormatInt(c.Resources.Requests.Memory().Value(), 10),
	}
	if seconds := pod.DeletionGracePeriodSeconds; seconds != nil {
		annotations[deletionGraceKey] = strconv.FormatInt(*seconds, 10)
	}
	if seconds := pod.Spec.TerminationGracePeriodSeconds; seconds != nil {
		annotations[graceKey] = strconv.FormatInt(*seconds, 10)
	}
	if c.Lifecycle != nil && c.Lifecycle.PreStop != nil {
		annotations[preStopKey] = string(toJSON(c.Lifecycle.PreStop))
	}
	if len(c.Ports) > 0 {
		annotations[portsKey] = string(toJSON(c.Ports))
	}
	return annotations
}

// Owner is whom a sandbox or container in the runtime belongs to.
type Owner struct {
	UID             types.UID // empty if no node agent made it
	Namespace, Name string
	Container       string // meaningless for a sandbox
}

// OwnerOf reads the labels of a sandbox or container.
func OwnerOf(labels map[string]string) Owner {
	return Owner{
		UID:       types.UID(kubelettypes.GetPodUID(labels)),
		Namespace: kubelettypes.GetPodNamespace(labels),
		Name:      kubelettypes.GetPodName(labels),
		Container: kubelettypes.GetContainerName(labels),
	}
}

// Annotations reads a container's annotations in the runtime: podspec.Annotations(status.Annotations).
// What is absent or damaged reads as the zero value.
type Annotations map[string]string

// Hash is the Hash of the spec that the container was made from.
func (a Annotations) Hash() (hash uint64, ok bool) {
	hash, err := strconv.ParseUint(a[hashKey], 16, 64)
	if err != nil {
		return 0, false
	}
	return hash, true
}

// RestartCount is how many runs came before this one.
func (a Annotations) RestartCount() int32 {
	count, err := strconv.ParseUint(a[restartCountKey], 10, 31)
	if err != nil {
		return 0
	}
	return int32(count)
}

// MemoryRequest is the request, in bytes, that the container was created with; nil if that is unknown.
func (a Annotations) MemoryRequest() *int64 {
	request, err := strconv.ParseUint(a[memoryRequestKey], 10, 63)
	if err != nil {
		return nil
	}
	return new(int64(request))
}

// Grace is the pod's grace period as it stood when the container was made.
func (a Annotations) Grace() (grace time.Duration, ok bool) {
	for _, key := range []string{deletionGraceKey, graceKey} {
		if seconds, err := strconv.ParseUint(a[key], 10, 64); err == nil {
			const century = 100 * 365 * 24 * 3600 // the API allows more than a Duration holds
			return time.Duration(min(seconds, century)) * time.Second, true
		}
	}
	return 0, false
}

// PreStop is the container's preStop hook, or nil.
func (a Annotations) PreStop() *v1.LifecycleHandler {
	return fromJSON[*v1.LifecycleHandler](a[preStopKey])
}

// Ports are the container's ports, which its preStop hook may name.
func (a Annotations) Ports() []v1.ContainerPort { return fromJSON[[]v1.ContainerPort](a[portsKey]) }

// TerminationMessagePath is where, inside the container, it leaves its last words.
func (a Annotations) TerminationMessagePath() string { return a[messagePathKey] }

// TerminationMessagePolicy says whether its log may stand in for them.
func (a Annotations) TerminationMessagePolicy() v1.TerminationMessagePolicy {
	return v1.TerminationMessagePolicy(a[messagePolicyKey])
}

func fromJSON[T any](text string) T {
	var value, zero T
	if json.Unmarshal([]byte(text), &value) != nil {
		return zero
	}
	return value
}
