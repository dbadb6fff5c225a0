package main

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/pod/admit"
	"github.com/resizelet/resizelet/actors/pod/executor"
	"github.com/resizelet/resizelet/actors/source/static"
	"github.com/resizelet/resizelet/cri"
)

// mirrorTimeout bounds the one wait for the apiserver that a start can have.
const mirrorTimeout = 5 * time.Second

func (d *daemon) newManifests(ctx context.Context) (*static.Dir, error) {
	known, err := d.knownStatic(ctx)
	if err != nil {
		return nil, err
	}
	cfg, policy := d.cfg.Static, d.policy()
	var sandboxes []*runtimeapi.PodSandbox
	if cfg.URL.Address != "" {
		ready := &runtimeapi.PodSandboxStateValue{State: runtimeapi.PodSandboxState_SANDBOX_READY}
		if sandboxes, err = d.runtime.ListPodSandbox(ctx, &runtimeapi.PodSandboxFilter{State: ready}); err != nil {
			return nil, fmt.Errorf("look for the pods of staticPodURL in the runtime: %w", err)
		}
	}
	return static.NewDir(static.DirOptions{
		Path: cfg.Path, Recheck: cfg.Recheck, URL: cfg.URL, NodeName: d.cfg.Node.Name, Known: known, Sandboxes: sandboxes,
		CanRun: func(pod *v1.Pod) error {
			view := d.node.Current()
			return policy.CanRun(pod, view.Node, view.Allocatable)
		},
		DryRun: static.DryRun(d.api.core), Log: d.log,
		OnChange: func(pods []*v1.Pod) { d.router.SetStatic(pods) },
	}), nil
}

func (d *daemon) policy() admit.Policy {
	return admit.Policy{AllowedUnsafeSysctls: d.cfg.Pods.AllowedSysctls, AppArmor: executor.AppArmorEnabled()}
}

// knownStatic is the static pods that this daemon or the kubelet has started before.
func (d *daemon) knownStatic(ctx context.Context) ([]*v1.Pod, error) {
	known := storedStatic(d.records)
	// By name, since a list of all sandboxes can be too large for the runtime to send.
	var sandboxes []*runtimeapi.PodSandbox
	for _, name := range static.Names(d.cfg.Static.Path, d.cfg.Node.Name) {
		found, err := d.runtime.ListPodSandbox(ctx, &runtimeapi.PodSandboxFilter{
			LabelSelector: map[string]string{cri.LabelPodNamespace: name.Namespace, cri.LabelPodName: name.Name},
		})
		if err != nil {
			return nil, fmt.Errorf("look for the static pod %s in the runtime: %w", name, err)
		}
		sandboxes = append(sandboxes, found...)
	}
	ctx, cancel := context.WithTimeout(ctx, mirrorTimeout)
	defer cancel()
	return append(known, static.Inherit(static.InheritOptions{
		Path: d.cfg.Static.Path, NodeName: d.cfg.Node.Name, Known: known, Sandboxes: sandboxes,
		Mirror: func(name types.NamespacedName) *v1.Pod {
			mirror, err := d.api.core.Pods(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
			if err != nil {
				d.log.Warn("A static pod's file is newer than the pod, and is taken to say the same", "pod", name.String(), "err", err)
				return nil
			}
			return mirror
		},
	})...), nil
}
