package config

import (
	"fmt"
	"maps"
	"regexp"
	"slices"

	"k8s.io/component-helpers/node/util/sysctl"
)

var sysctlName = regexp.MustCompile(`^([a-z0-9]([\w-]*[a-z0-9])?[./])*[a-z0-9]([\w-]*[a-z0-9])?$`)

// defaultSysctls need not be safe ones: they are the operator's choice, not a pod's.
func (s *settings) defaultSysctls() map[string]string {
	const path = "defaultPodSysctls"
	spelt := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(s.DefaultPodSysctls)) {
		switch namespace, normal, _ := sysctl.GetNamespace(name); {
		case !sysctlName.MatchString(name):
			s.check(path, fmt.Errorf("%.60q is not a name such as net.core.somaxconn", name))
		case namespace == sysctl.UnknownNamespace:
			s.check(path, fmt.Errorf("%s would apply to the whole node", name))
		case spelt[normal] != "":
			s.check(path, fmt.Errorf("%s and %s are the same sysctl", spelt[normal], name))
		default:
			spelt[normal] = name
		}
	}
	return s.DefaultPodSysctls
}

// allowedSysctls adds those that are safe only from some release on. The kubelet of an
// earlier one would end a pod that has them, once the node is handed back.
func (s *settings) allowedSysctls() []string {
	if s.release < 37 {
		return s.AllowedUnsafeSysctls
	}
	return slices.Concat(s.AllowedUnsafeSysctls, []string{"net.ipv4.tcp_notsent_lowat", "net.ipv4.tcp_slow_start_after_idle"})
}
