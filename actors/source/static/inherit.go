package static

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

// contentAnnotation is on a pod that keeps the UID which the kubelet gave it. It
// holds the UID that its manifest would get here.
const contentAnnotation = "resizelet.io/manifest-hash"

// content identifies what a pod's manifest said.
func content(pod *v1.Pod) string { return cmp.Or(pod.Annotations[contentAnnotation], string(pod.UID)) }

type InheritOptions struct {
	Path, NodeName string
	// Known has the static pods that an earlier run of the daemon was given.
	Known     []*v1.Pod
	Sandboxes []*runtimeapi.PodSandbox
	// Mirror returns a mirror pod from the API, or nil if it cannot.
	Mirror func(types.NamespacedName) *v1.Pod
}

// Inherit returns the static pods that the kubelet has started and that are not
// known yet, for DirOptions.Known. The kubelet's UID cannot be computed from a
// manifest, so each is found by its name and keeps the UID that it has.
func Inherit(opts InheritOptions) (pods []*v1.Pod) {
	if opts.Path == "" {
		return nil
	}
	files, _ := manifestFiles(filepath.Clean(opts.Path)) // the Dir reports what is wrong
	for _, file := range files {
		pod, err := readManifest(file, opts.NodeName, time.Now())
		if err != nil {
			continue
		}
		sandbox := newestSandbox(opts.Sandboxes, nameOf(pod))
		if unknown(sandbox, opts.Known) && inherit(pod, sandbox, func() bool { return opts.edited(file, pod, sandbox) }) {
			pods = append(pods, pod)
		}
	}
	return pods
}

func unknown(sandbox *runtimeapi.PodSandbox, known []*v1.Pod) bool {
	return sandbox != nil && !slices.ContainsFunc(known, func(pod *v1.Pod) bool { return string(pod.UID) == sandbox.GetMetadata().GetUid() })
}

// inherit gives a pod the UID of a sandbox that was made from the same manifest, and reports whether it did.
func inherit(pod *v1.Pod, sandbox *runtimeapi.PodSandbox, edited func() bool) bool {
	uid, annotations := types.UID(sandbox.GetMetadata().GetUid()), sandbox.GetAnnotations()
	switch {
	case sandbox == nil, uid == pod.UID:
	case annotations[fileAnnotation] != "" && annotations[contentAnnotation] != string(pod.UID): // started here, from another text
	case annotations[fileAnnotation] == "" && edited():
	default:
		pod.Annotations[contentAnnotation] = string(pod.UID)
		pod.UID, pod.Annotations[hashAnnotation] = uid, string(uid)
		return true
	}
	return false
}

func newestSandbox(sandboxes []*runtimeapi.PodSandbox, name types.NamespacedName) (newest *runtimeapi.PodSandbox) {
	for _, s := range sandboxes {
		meta := s.GetMetadata()
		if meta.GetNamespace() == name.Namespace && meta.GetName() == name.Name && Source(s) != "" && s.GetCreatedAt() >= newest.GetCreatedAt() {
			newest = s
		}
	}
	return newest
}

// Source is podutil.SourceFile or podutil.SourceURL for a sandbox that either agent made for a
// static pod, and else empty.
func Source(s *runtimeapi.PodSandbox) string {
	annotations := s.GetAnnotations()
	source := annotations[podutil.SourceAnnotation]
	if source != podutil.SourceFile && source != podutil.SourceURL || annotations[hashAnnotation] != s.GetMetadata().GetUid() {
		return ""
	}
	return source
}

// edited reports whether a manifest has changed since the kubelet last read it.
// Neither sign is enough alone: tools write files again unchanged, and admission
// may change a mirror pod.
func (opts InheritOptions) edited(file string, pod *v1.Pod, sandbox *runtimeapi.PodSandbox) bool {
	if info, err := os.Stat(file); err != nil || info.ModTime().UnixNano() < sandbox.GetCreatedAt() {
		return false
	}
	mirror := opts.Mirror(nameOf(pod))
	if mirror == nil {
		return false
	}
	shown, _ := podutil.MirrorOf(mirror)
	was, is, same := &mirror.Spec, &pod.Spec, equality.Semantic.DeepEqual
	return string(shown) == sandbox.GetMetadata().GetUid() && (!same(was.Containers, is.Containers) || !same(was.InitContainers, is.InitContainers) ||
		!same(was.Volumes, is.Volumes) || was.HostNetwork != is.HostNetwork || !same(mirror.Labels, pod.Labels))
}

// Names lists the pods that the manifests at a path describe.
func Names(path, nodeName string) (names []types.NamespacedName) {
	if path == "" {
		return nil
	}
	files, _ := manifestFiles(filepath.Clean(path)) // what cannot be read describes no pod
	for _, file := range files {
		if pod, err := readManifest(file, nodeName, time.Now()); err == nil {
			names = append(names, nameOf(pod))
		}
	}
	return names
}
