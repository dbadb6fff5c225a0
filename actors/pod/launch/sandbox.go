package launch

import (
	"context"
	"fmt"
	"os"
	"slices"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/cri/podspec"
)

// Sandbox is a pod's running sandbox.
type Sandbox struct {
	ID           string
	Attempt      uint32
	IPs          []string // the primary one first; not needed on the host's network
	CgroupParent string
}

// RunSandbox creates and starts a pod's sandbox.
func (l *Launcher) RunSandbox(ctx context.Context, pod *v1.Pod, attempt uint32, cgroupParent string) (id string, err error) {
	if id, err = l.runSandbox(ctx, pod, attempt, cgroupParent); err != nil {
		return "", failure(ReasonSandbox, err)
	}
	return id, nil
}

func (l *Launcher) runSandbox(ctx context.Context, pod *v1.Pod, attempt uint32, cgroupParent string) (string, error) {
	config, err := l.node().Sandbox(pod, attempt, cgroupParent)
	if err != nil {
		return "", err
	}
	security := config.Linux.SecurityContext
	security.SupplementalGroups = slices.Concat(security.SupplementalGroups, l.opts.Volumes.SupplementalGroups(pod))
	if config.DnsConfig, err = l.dns(ctx, pod); err != nil {
		return "", err
	}
	handler, err := l.handler(ctx, pod)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(config.LogDirectory, 0o755); err != nil {
		return "", err
	}
	return l.opts.Runtime.RunPodSandbox(ctx, config, handler)
}

func (l *Launcher) dns(ctx context.Context, pod *v1.Pod) (*runtimeapi.DNSConfig, error) {
	var host *runtimeapi.DNSConfig
	if l.opts.ResolvConf != "" && pod.Spec.DNSPolicy != v1.DNSNone {
		text, err := os.ReadFile(l.opts.ResolvConf)
		if err != nil {
			return nil, fmt.Errorf("reading the node's resolvConf: %w", err)
		}
		host = podspec.ParseResolvConf(string(text))
	}
	dns, warnings := l.node().DNS(pod, host, l.opts.NodeIPs())
	for _, w := range warnings {
		l.warn(ctx, podutil.Reference(pod, ""), w.Reason, "%s", w.Message)
	}
	return dns, nil
}

// handler is the runtime's name for the pod's RuntimeClass; empty for its default.
func (l *Launcher) handler(ctx context.Context, pod *v1.Pod) (string, error) {
	name := ptr.Deref(pod.Spec.RuntimeClassName, "")
	if name == "" {
		return "", nil
	}
	class, err := l.opts.Objects.RuntimeClass(ctx, name)
	if err != nil {
		return "", fmt.Errorf("runtimeClassName: %w", err)
	}
	return class.Handler, nil
}
