package config

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	apiequality "k8s.io/apimachinery/pkg/api/equality"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
)

// harmless has the settings that have no effect, and whose absence changes no
// pod's resources or rights. The remark says what an operator might miss.
var harmless = map[string]string{
	"configMapAndSecretChangeDetectionStrategy": "they are always watched",

	"containerLogMaxWorkers":         "",
	"cpuManagerReconcilePeriod":      "",
	"enableContentionProfiling":      "",
	"enableDebugFlagsHandler":        "",
	"enableProfilingHandler":         "",
	"enableSystemLogHandler":         "",
	"enableSystemLogQuery":           "the node's own logs are not served",
	"hairpinMode":                    "",
	"iptablesDropBit":                "",
	"iptablesMasqueradeBit":          "",
	"kernelMemcgNotification":        "",
	"kubeletCgroups":                 "",
	"logging.flushFrequency":         "",
	"logging.options":                "",
	"logging.vmodule":                "",
	"podCIDR":                        "the Node's own is used",
	"readOnlyPort":                   "nothing is served without authentication",
	"showHiddenMetricsForVersion":    "",
	"streamingConnectionIdleTimeout": "the runtime ends idle streams",
	"syncFrequency":                  "",
	"systemCgroups":                  "",
	"tracing":                        "",
	"volumePluginDir":                "",
}

// refusal is a setting that would change what pods get, in a way that resizelet
// cannot.
type refusal struct {
	path    string
	applies bool
	feature string
}

func refusals(k *kubeletconfig.KubeletConfiguration) []refusal {
	return []refusal{
		{"qosReserved", len(k.QOSReserved) > 0, "reserving memory for higher QoS classes"},
		{"cgroupsPerQOS", !*k.CgroupsPerQOS, "running pods without a cgroup of their own"},
		{"runOnce", k.RunOnce, "running static pods once"},
	}
}

func (s *settings) checkSupport() {
	for _, r := range refusals(s.KubeletConfiguration) {
		if r.applies {
			s.check(r.path, fmt.Errorf("%s is not supported, and pods would not get what this asks for: remove it, or run the kubelet here", r.feature))
		}
	}
	usual := defaults(s.release)
	for _, path := range slices.Sorted(maps.Keys(harmless)) {
		if differs(setting(s.KubeletConfiguration, path), setting(usual, path)) {
			s.ignore(path, harmless[path])
		}
	}
	s.checkGates()
}

// differs takes an empty list, and a quantity of "0", for absent ones.
func differs(a, b reflect.Value) bool {
	return !apiequality.Semantic.DeepEqual(a.Interface(), b.Interface())
}
