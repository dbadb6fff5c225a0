package main

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// kind is a type of object that is a pod or has pods.
type kind string

const (
	kindPod         kind = "pod"
	kindDeployment  kind = "deployment"
	kindReplicaSet  kind = "replicaset"
	kindStatefulSet kind = "statefulset"
	kindDaemonSet   kind = "daemonset"
	kindJob         kind = "job"
)

var spellings = map[kind]struct{ short, group string }{
	kindPod: {"po", ""}, kindDeployment: {"deploy", "apps"}, kindReplicaSet: {"rs", "apps"},
	kindStatefulSet: {"sts", "apps"}, kindDaemonSet: {"ds", "apps"}, kindJob: {"job", "batch"},
}

// parseKind takes what kubectl takes and prints: deploy, Deployments, deployment.apps.
func parseKind(text string) (kind, error) {
	name, group, _ := strings.Cut(strings.ToLower(text), ".")
	for k, s := range spellings {
		if slices.Contains([]string{string(k), string(k) + "s", s.short}, name) && slices.Contains([]string{"", s.group, "v1." + s.group}, group) {
			return k, nil
		}
	}
	return "", fmt.Errorf("%q is not pod, deployment, replicaset, statefulset, daemonset or job", text)
}

// keeps reports whether a workload of the kind can keep a size.
func (k kind) keeps() bool { return k != kindPod && k != kindReplicaSet }

// target is an object named on the command line.
type target struct {
	kind kind
	name string
}

func (t target) String() string { return string(t.kind) + "/" + t.name }

// parseTarget reads TYPE/NAME, or a pod's bare name.
func parseTarget(text string) (target, error) {
	typed, name, ok := strings.Cut(text, "/")
	if !ok {
		typed, name = string(kindPod), text
	}
	k, err := parseKind(typed)
	if err != nil {
		return target{}, err
	}
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return target{}, fmt.Errorf("%q is not a valid name for a %s", name, k)
	}
	return target{k, name}, nil
}

func parseTargets(args []string) (targets []target, err error) {
	prefix := ""
	if len(args) > 1 && !strings.Contains(args[0], "/") {
		prefix, args = args[0]+"/", args[1:]
	}
	for _, arg := range args {
		t, err := parseTarget(prefix + arg)
		if err != nil {
			return nil, err
		}
		targets = append(targets, t)
	}
	return targets, nil
}
