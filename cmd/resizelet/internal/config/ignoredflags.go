package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// The kubelet's flags that have no effect here, and whose absence changes nothing for pods.
var (
	ignoredSwitches = []string{
		"contention-profiling", "enable-load-reader", "exit-on-lock-contention", "kernel-memcg-notification", "log-cadvisor-usage",
		"log-json-split-stream", "log-text-split-stream", "storage-driver-secure",
	}
	ignoredFlags = []string{
		"application-metrics-count-limit", "boot-id-file", "cloud-config", "container-hints", "containerd", "containerd-namespace",
		"cpu-manager-reconcile-period", "event-storage-age-limit", "event-storage-event-limit",
		"experimental-mounter-path", "global-housekeeping-interval", "hairpin-mode", "housekeeping-interval",
		"kubelet-cgroups", "lock-file", "log-flush-frequency",
		"log-json-info-buffer-size", "log-text-info-buffer-size", "machine-id-file", "pod-cidr",
		"pod-infra-container-image", "runtime-cgroups", "storage-driver-buffer-duration", "storage-driver-db",
		"storage-driver-host", "storage-driver-password", "storage-driver-table", "storage-driver-user",
		"streaming-connection-idle-timeout", "sync-frequency", "system-cgroups",
		"vmodule", "volume-plugin-dir",
	}
)

// unhonouredFlags have no effect either, but they decide for how long pods keep the
// logs of earlier containers.
var unhonouredFlags = []string{"maximum-dead-containers", "maximum-dead-containers-per-container", "minimum-container-ttl-duration"}

// addIgnoredFlags notes the names of those that are used, and not their values, which
// may be passwords.
func (c *Command) addIgnoredFlags(f *pflag.FlagSet) {
	note := func(list *[]string, text string) func(string) error {
		return func(string) error {
			if !slices.Contains(*list, text) {
				*list = append(*list, text)
			}
			return nil
		}
	}
	for _, name := range ignoredSwitches {
		f.BoolFunc(name, "", note(&c.ignored, "--"+name))
	}
	for _, name := range ignoredFlags {
		f.Func(name, "", note(&c.ignored, "--"+name))
	}
	for _, name := range unhonouredFlags {
		f.Func(name, "", note(&c.unhonoured, "--"+name+" (dead containers and their logs are removed by resizelet's own rules)"))
	}
}

// refuseUnknown notes a error for each flag in args that neither agent has, and
// declares it so that the rest can be parsed. The daemon takes no other arguments, so
// a word that follows one is its value.
func (c *Command) refuseUnknown(f *pflag.FlagSet, args []string) {
	var known []string
	f.VisitAll(func(flag *pflag.Flag) { known = append(known, flag.Name) })
	for i, arg := range args {
		name, long := strings.CutPrefix(arg, "--")
		name, _, joined := strings.Cut(name, "=")
		if !long || name == "" || f.Lookup(name) != nil {
			continue
		}
		c.errs = append(c.errs, fmt.Errorf("%.60q is not a flag of resizelet or of the kubelet; the nearest is --%s", "--"+name, nearest(name, known)))
		f.String(name, "", "")
		next := slices.Concat(args[i+1:], []string{"--"})[0]
		if joined || strings.HasPrefix(next, "--") || strings.HasPrefix(next, "-v") || next == "-h" {
			f.Lookup(name).NoOptDefVal = "true"
		}
	}
}
