package config

import (
	"reflect"
	"slices"
	"strings"
)

// Files lists what Load reads. A directory stands for all beneath it.
func (c *Command) Files() []string {
	return slices.DeleteFunc([]string{c.configFile, c.configDir, c.settingsFile, c.providerConfig}, func(path string) bool { return path == "" })
}

// Reloaded returns the configuration in force once next's live settings are
// applied, and names those of its changes that take a restart.
func (c *Config) Reloaded(next *Config) (inForce *Config, needRestart []string) {
	inForce = new(*c)
	inForce.Node.Reserved.Daemons = next.Node.Reserved.Daemons
	inForce.ReservedCgroups = reloadedCgroups(c.ReservedCgroups, next.ReservedCgroups)
	inForce.Agent.ShrinkWatch, inForce.Agent.ShrinkPatience = next.Agent.ShrinkWatch, next.Agent.ShrinkPatience
	inForce.Agent.LogLevel = next.Agent.LogLevel
	k := c.Kubelet.DeepCopy()
	k.KubeReserved, k.SystemReserved, k.ReservedSystemCPUs = next.Kubelet.KubeReserved, next.Kubelet.SystemReserved, next.Kubelet.ReservedSystemCPUs
	k.Logging.Verbosity = next.Kubelet.Logging.Verbosity
	inForce.Kubelet = k
	needRestart = slices.Concat(differing(*k, *next.Kubelet), differing(inForce.Agent, next.Agent))
	if !reflect.DeepEqual(c.Pulls.Providers, next.Pulls.Providers) {
		needRestart = append(needRestart, "--"+providerConfigFlag)
	}
	return inForce, needRestart
}

// differing names the fields in which two structs differ, as files spell them.
func differing[T any](a, b T) (names []string) {
	other := reflect.ValueOf(b)
	for field, value := range reflect.ValueOf(a).Fields() {
		if reflect.DeepEqual(value.Interface(), other.FieldByIndex(field.Index).Interface()) {
			continue
		}
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" {
			name = strings.ToLower(field.Name[:1]) + field.Name[1:]
		}
		names = append(names, name)
	}
	return names
}
