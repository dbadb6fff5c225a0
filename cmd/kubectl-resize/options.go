package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/cli-runtime/pkg/genericclioptions"
)

const synopsis = `Resize running pods in place, and wait for their nodes' answers.

Usage:
  kubectl resize TARGET [-c CONTAINER] [--cpu SIZE] [--memory SIZE] [--storage VOLUME=SIZE] [--keep]
  kubectl resize TARGET [-c CONTAINER] --undo
  kubectl resize status TARGET
  kubectl resize TYPE/NAME --forget
  kubectl resize (deployment|replicaset)/NAME --replicas N [--remove POD[,POD]]

TARGET is POD, TYPE/NAME..., TYPE NAME... or -l SELECTOR. TYPE is pod, deployment,
replicaset, statefulset, daemonset or job. A workload's pods are resized with no
rollout, and its template is left as it is.

SIZE is REQUEST:LIMIT, REQUEST or :LIMIT. In a Guaranteed pod one figure sets both.
A figure with a sign, such as +25% or -256Mi, is relative to the size in force,
and by itself changes both request and limit.

Examples:
  kubectl resize pod/web -c app --cpu 500m:1 --memory 256Mi:1Gi
  kubectl resize deployment/web --memory +25% --keep
  kubectl resize pod/db --storage data=20Gi
  kubectl resize status deployment/web
  kubectl resize deployment/web --replicas 3 --remove web-abc

Exit status:
  0 Done, 1 refused or failed, 2 bad usage, 3 Deferred, 4 Infeasible, 5 Error, 6 timed out
`

// dryRun is how far a change is taken.
type dryRun string

const (
	forReal   dryRun = "none"
	dryClient dryRun = "client"
	dryServer dryRun = "server"
)

// action is what a command line asks for.
type action uint8

const (
	actionResize action = iota
	actionStatus
	actionForget
	actionScale
)

// options are a checked command line.
type options struct {
	connection *genericclioptions.ConfigFlags
	action     action
	format     format
	targets    []target
	selector   string
	container  string
	sizeFlags  []sizeFlag
	storage    []storageFlag
	undo       bool
	keep       bool
	scale      *scaling // for actionScale
	budgets    bool     // whether restarts wait for disruption budgets
	parallel   int      // 0 leaves it to the plugin
	wait       bool
	timeout    time.Duration
	dryRun     dryRun
}

// commandLine holds the flags as they were typed.
type commandLine struct {
	options
	own, shared *pflag.FlagSet
	cpu, memory string
	volumes     []string
	forget      bool
	replicas    int32
	remove      []string
}

func newCommandLine() *commandLine {
	l := &commandLine{own: pflag.NewFlagSet("", pflag.ContinueOnError), shared: pflag.NewFlagSet("", pflag.ContinueOnError)}
	f := l.own
	f.SortFlags = false
	f.StringVar(&l.cpu, "cpu", "", "the new CPU `SIZE`, such as 500m:1")
	f.StringVar(&l.memory, "memory", "", "the new memory `SIZE`, such as 256Mi:1Gi")
	f.StringArrayVar(&l.volumes, "storage", nil, "expand the claim of a pod's volume, as `VOLUME=SIZE`; may be repeated")
	f.BoolVar(&l.undo, "undo", false, "withdraw a resize that is not in force")
	f.BoolVar(&l.keep, "keep", false, "start the workload's future pods at this size too; needs resizelet-webhook")
	f.BoolVar(&l.forget, "forget", false, "remove the sizes that a workload keeps")
	f.StringVarP(&l.container, "container", "c", "", "the container or sidecar, if the pod has several and no default one")
	f.StringVarP(&l.selector, "selector", "l", "", "resize the pods with these labels")
	f.IntVar(&l.parallel, "parallel", 0, "how many pods to resize at once (default 3, or 1 if containers restart)")
	f.BoolVar(&l.wait, "wait", true, "wait for the outcome")
	f.BoolVar(&l.budgets, "disruption-budgets", true, "restart a pod only when its disruption budgets allow it")
	f.DurationVar(&l.timeout, "timeout", time.Minute, "how long to wait for each pod; 0 is for ever")
	f.StringVar((*string)(&l.dryRun), "dry-run", string(forReal), "change nothing: server has the apiserver check the patch, client sends none")
	f.Lookup("dry-run").NoOptDefVal = string(dryServer)
	f.StringVarP((*string)(&l.format), "output", "o", string(formatText), "the `FORMAT` of the output: text or json")
	f.Int32Var(&l.replicas, "replicas", 0, "scale a Deployment or ReplicaSet to `N` pods")
	f.StringSliceVar(&l.remove, "remove", nil, "with --replicas, the `PODS` that should go; needs resizelet-webhook")
	l.connection = genericclioptions.NewConfigFlags(true)
	l.connection.AddFlags(l.shared)
	return l
}

func usage() string {
	l := newCommandLine()
	return synopsis + "\nFlags:\n" + l.own.FlagUsages() + "\nConnection flags, as in kubectl:\n" + l.shared.FlagUsages()
}

func parseOptions(args []string) (*options, error) {
	l := newCommandLine()
	flags := pflag.NewFlagSet("kubectl resize", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.AddFlagSet(l.own)
	flags.AddFlagSet(l.shared)
	err := flags.Parse(args)
	if err != nil {
		return nil, err
	}
	args = flags.Args()
	// By itself, the word is a pod's name.
	if len(args) > 0 && args[0] == "status" && (len(args) > 1 || flags.Changed("selector")) {
		l.action, args = actionStatus, args[1:]
	}
	if l.targets, err = parseTargets(args); err != nil {
		return nil, err
	}
	switch {
	case !slices.Contains([]dryRun{forReal, dryClient, dryServer}, l.dryRun):
		err = fmt.Errorf("--dry-run=%s: the value must be none, client or server", l.dryRun)
	case l.timeout < 0:
		err = errors.New("--timeout cannot be negative")
	case l.format != formatText && l.format != formatJSON:
		err = fmt.Errorf("--output=%s: the format must be text or json", l.format)
	case l.action == actionStatus:
		err = cmp.Or(l.only("status", "selector"), l.checkTargets())
	case l.forget:
		l.action = actionForget
		err = cmp.Or(l.only("--forget", "forget", "dry-run"), l.checkKeepers("--forget"))
	case flags.Changed("replicas") || flags.Changed("remove"):
		err = l.readScale()
	default:
		err = l.readResize()
	}
	return &l.options, err
}

// only refuses every flag of the plugin's but the given ones, and those that always apply.
func (l *commandLine) only(with string, allowed ...string) (err error) {
	l.own.VisitAll(func(f *pflag.Flag) {
		if f.Changed && !slices.Contains(append(allowed, "output", "timeout", "wait"), f.Name) {
			err = fmt.Errorf("--%s does not go with %s: use two commands", f.Name, with)
		}
	})
	return err
}

func (l *commandLine) checkKeepers(flag string) error {
	if len(l.targets) == 0 || slices.ContainsFunc(l.targets, func(t target) bool { return !t.kind.keeps() }) {
		return fmt.Errorf("%s takes a Deployment, StatefulSet, DaemonSet or Job", flag)
	}
	return nil
}

func (l *commandLine) checkTargets() error {
	selector, err := labels.Parse(l.selector)
	switch {
	case err != nil:
		return fmt.Errorf("--selector: %w", err)
	case len(l.targets) == 0 && selector.Empty(): // an empty one would match every pod
		return errors.New("name a pod or a workload, or give a selector with -l")
	case len(l.targets) > 0 && l.own.Changed("selector"):
		return errors.New("give names or a selector, not both")
	}
	return nil
}

func (l *commandLine) readResize() error {
	if err := cmp.Or(l.checkTargets(), l.readSizes()); err != nil {
		return err
	}
	switch {
	case l.own.Changed("parallel") && l.parallel < 1:
		return errors.New("--parallel must be at least 1")
	case l.undo:
		return l.only("--undo", "undo", "container", "selector", "parallel", "dry-run", "disruption-budgets")
	case l.keep && len(l.sizeFlags) == 0:
		return errors.New("--keep needs a size: give --cpu or --memory")
	case l.keep:
		return l.checkKeepers("--keep")
	case len(l.sizeFlags)+len(l.storage) == 0:
		return errors.New("give a new size with --cpu or --memory, or --storage")
	}
	return nil
}

func (l *commandLine) readSizes() error {
	for _, flag := range []struct {
		name v1.ResourceName
		text string
	}{{v1.ResourceCPU, l.cpu}, {v1.ResourceMemory, l.memory}} {
		if !l.own.Changed(string(flag.name)) {
			continue
		}
		w, err := parseSizeFlag(flag.name, flag.text)
		if err != nil {
			return fmt.Errorf("--%s: %w", flag.name, err)
		}
		l.sizeFlags = append(l.sizeFlags, w)
	}
	for _, text := range l.volumes {
		w, err := parseStorageFlag(text)
		if err != nil {
			return fmt.Errorf("--storage: %w", err)
		}
		if slices.ContainsFunc(l.storage, func(other storageFlag) bool { return other.volume == w.volume }) {
			return fmt.Errorf("--storage: the volume %s is named twice", w.volume)
		}
		l.storage = append(l.storage, w)
	}
	return nil
}

func (l *commandLine) readScale() error {
	if err := l.only("--replicas or --remove", "replicas", "remove", "dry-run"); err != nil {
		return err
	}
	switch {
	case !l.own.Changed("replicas"):
		return errors.New("--remove needs --replicas, the number of pods that stay")
	case l.replicas < 0:
		return errors.New("--replicas cannot be negative")
	case len(l.targets) != 1 || l.targets[0].kind != kindDeployment && l.targets[0].kind != kindReplicaSet:
		return errors.New("--replicas takes one Deployment or ReplicaSet")
	case l.own.Changed("remove") && len(l.remove) == 0:
		return errors.New("--remove names no pod")
	}
	l.action, l.scale = actionScale, &scaling{replicas: l.replicas}
	for _, text := range l.remove {
		pod, err := parseTarget(strings.TrimSpace(text))
		if err != nil {
			return fmt.Errorf("--remove: %w", err)
		}
		if pod.kind != kindPod {
			return fmt.Errorf("--remove: %s is not a pod", pod)
		}
		if !slices.Contains(l.scale.remove, pod.name) {
			l.scale.remove = append(l.scale.remove, pod.name)
		}
	}
	return nil
}

func (o *options) patchOptions() metav1.PatchOptions {
	options := metav1.PatchOptions{FieldManager: "kubectl-resize"}
	if o.dryRun == dryServer {
		options.DryRun = []string{metav1.DryRunAll}
	}
	return options
}

// withTimeout bounds one change, with the wait for its outcome.
func (o *options) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if o.timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, o.timeout)
}
