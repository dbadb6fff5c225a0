package executor

import (
	"context"
	"fmt"
	"os"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/cri/podspec"
)

func (j *job) runSandbox(ctx context.Context, s op.RunSandbox) error {
	release, err := j.sandboxes.acquire(ctx)
	if err != nil {
		return err
	}
	defer release()
	ctx, cancel := lingering(ctx)
	defer cancel()
	id, err := j.createSandbox(ctx, s.Attempt)
	if err != nil {
		return withReason("CreatePodSandboxError", err)
	}
	return j.readSandbox(ctx, id)
}

func (j *job) sandboxConfig(attempt uint32) (*runtimeapi.PodSandboxConfig, error) {
	return j.Node().Sandbox(j.pod, attempt, j.podCgroup().Parent())
}

func (j *job) createSandbox(ctx context.Context, attempt uint32) (id string, err error) {
	config, err := j.sandboxConfig(attempt)
	if err != nil {
		return "", err
	}
	for _, p := range j.Preparers {
		p.EditSandbox(j.pod, config)
	}
	if config.DnsConfig, err = j.dns(); err != nil {
		return "", err
	}
	handler, err := j.handler(ctx)
	if err != nil {
		return "", err
	}
	if err := j.checkUserNamespaces(handler); err != nil {
		return "", err
	}
	if err := j.mapUsers(ctx, config, nil); err != nil {
		return "", err
	}
	if err := os.MkdirAll(config.LogDirectory, 0o755); err != nil {
		return "", err
	}
	return j.Runtime.RunPodSandbox(ctx, config, handler)
}

func (j *job) dns() (*runtimeapi.DNSConfig, error) {
	var host *runtimeapi.DNSConfig
	if j.ResolvConf != "" && j.pod.Spec.DNSPolicy != v1.DNSNone {
		text, err := os.ReadFile(j.ResolvConf)
		if err != nil {
			return nil, fmt.Errorf("reading the node's resolvConf: %w", err)
		}
		host = podspec.ParseResolvConf(string(text))
	}
	dns, warnings := j.Node().DNS(j.pod, host, j.View().HostIPs)
	for _, w := range warnings {
		j.warn("", w.Reason, w.Message)
	}
	return dns, nil
}

// handler is the runtime's name for the pod's RuntimeClass; empty for its default.
func (j *job) handler(ctx context.Context) (string, error) {
	name := ptr.Deref(j.pod.Spec.RuntimeClassName, "")
	if name == "" {
		return "", nil
	}
	class, err := j.Objects.RuntimeClass(ctx, name)
	if err != nil {
		return "", fmt.Errorf("runtimeClassName: %w", err)
	}
	return class.Handler, nil
}
