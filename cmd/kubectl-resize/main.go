// Command kubectl-resize is a kubectl plugin that resizes running pods in place
// and reports their nodes' answers. It uses only the Kubernetes API, so it works
// with resizelet and with the kubelet.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/pflag"
	appsv1 "k8s.io/client-go/kubernetes/typed/apps/v1"
	batchv1 "k8s.io/client-go/kubernetes/typed/batch/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	policyv1 "k8s.io/client-go/kubernetes/typed/policy/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
)

// Exit statuses. Scripts depend on them.
const (
	exitOK          = 0
	exitFailed      = 1
	exitUsage       = 2
	exitDeferred    = 3
	exitInfeasible  = 4
	exitError       = 5
	exitTimeout     = 6
	exitInterrupted = 130
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	var status int
	if isCompleter(os.Args[0]) {
		status = complete(ctx, os.Args[1:], os.Stdout)
	} else {
		status = run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	}
	stop()
	os.Exit(status)
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	errs := printer{stderr}
	o, err := parseOptions(args)
	if errors.Is(err, pflag.ErrHelp) {
		_, _ = io.WriteString(stdout, usage())
		return exitOK
	}
	if err != nil {
		errs.line("error: %v", err)
		errs.line("See 'kubectl resize --help'.")
		return exitUsage
	}
	out := newOutput(stdout, o.format)
	status, err := execute(ctx, o, out, stderr)
	err = errors.Join(err, out.flush())
	switch {
	case ctx.Err() != nil:
		errs.line("Interrupted. What has been patched stays patched.")
		return exitInterrupted
	case err != nil:
		errs.line("error: %v", err)
		return exitFailed
	}
	return status
}

func execute(ctx context.Context, o *options, out *output, warnings io.Writer) (int, error) {
	c, err := connect(o, warnings)
	if err != nil {
		return exitFailed, err
	}
	switch o.action {
	case actionScale:
		return c.scale(ctx, o, out)
	case actionStatus:
		return exitOK, c.status(ctx, o, out)
	case actionForget:
		return exitOK, c.forget(ctx, o, out)
	case actionResize:
	}
	return c.resizeAll(ctx, o, out)
}

// client reaches one namespace of the cluster.
type client struct {
	namespace string
	pods      corev1.PodInterface
	claims    corev1.PersistentVolumeClaimInterface
	events    corev1.EventInterface
	budgets   policyv1.PodDisruptionBudgetInterface
	apps      appsv1.AppsV1Interface
	batch     batchv1.BatchV1Interface
	metadata  metadata.Interface
}

func connect(o *options, warnings io.Writer) (*client, error) {
	namespace, _, err := o.connection.ToRawKubeConfigLoader().Namespace()
	if err != nil {
		return nil, err
	}
	config, err := o.connection.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	config.QPS = -1 // --parallel is the limit, and a throttle would count as the node's time
	config.WarningHandler = rest.NewWarningWriter(warnings, rest.WarningWriterOptions{Deduplicate: true})
	core, coreErr := corev1.NewForConfig(config)
	apps, appsErr := appsv1.NewForConfig(config)
	batch, batchErr := batchv1.NewForConfig(config)
	policy, policyErr := policyv1.NewForConfig(config)
	names, namesErr := metadata.NewForConfig(config)
	if err := cmp.Or(coreErr, appsErr, batchErr, policyErr, namesErr); err != nil {
		return nil, fmt.Errorf("connect to %s: %w", config.Host, err)
	}
	return &client{
		namespace: namespace, pods: core.Pods(namespace), claims: core.PersistentVolumeClaims(namespace), events: core.Events(namespace),
		budgets: policy.PodDisruptionBudgets(namespace), apps: apps, batch: batch, metadata: names,
	}, nil
}
