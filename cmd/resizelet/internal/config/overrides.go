package config

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
)

// settingFlags maps each of the kubelet's flags to the setting that it stands
// for. A flag whose setting could never have an effect is not here.
var settingFlags = map[string]string{
	"address":                                "address",
	"allowed-unsafe-sysctls":                 "allowedUnsafeSysctls",
	"anonymous-auth":                         "authentication.anonymous.enabled",
	"authentication-token-webhook":           "authentication.webhook.enabled",
	"authentication-token-webhook-cache-ttl": "authentication.webhook.cacheTTL",
	"authorization-mode":                     "authorization.mode",

	"authorization-webhook-cache-authorized-ttl":   "authorization.webhook.cacheAuthorizedTTL",
	"authorization-webhook-cache-unauthorized-ttl": "authorization.webhook.cacheUnauthorizedTTL",

	"cgroup-driver":                       "cgroupDriver",
	"cgroup-root":                         "cgroupRoot",
	"cgroups-per-qos":                     "cgroupsPerQOS",
	"client-ca-file":                      "authentication.x509.clientCAFile",
	"cluster-dns":                         "clusterDNS",
	"cluster-domain":                      "clusterDomain",
	"container-log-max-files":             "containerLogMaxFiles",
	"container-log-max-size":              "containerLogMaxSize",
	"container-runtime-endpoint":          "containerRuntimeEndpoint",
	"cpu-cfs-quota":                       "cpuCFSQuota",
	"cpu-cfs-quota-period":                "cpuCFSQuotaPeriod",
	"cpu-manager-policy-options":          "cpuManagerPolicyOptions",
	"cpu-manager-policy":                  "cpuManagerPolicy",
	"enable-controller-attach-detach":     "enableControllerAttachDetach",
	"enable-debugging-handlers":           "enableDebuggingHandlers",
	"enable-server":                       "enableServer",
	"enforce-node-allocatable":            "enforceNodeAllocatable",
	"event-burst":                         "eventBurst",
	"event-qps":                           "eventRecordQPS",
	"eviction-hard":                       "evictionHard",
	"eviction-max-pod-grace-period":       "evictionMaxPodGracePeriod",
	"eviction-minimum-reclaim":            "evictionMinimumReclaim",
	"eviction-pressure-transition-period": "evictionPressureTransitionPeriod",
	"eviction-soft":                       "evictionSoft",
	"eviction-soft-grace-period":          "evictionSoftGracePeriod",
	"fail-cgroupv1":                       "failCgroupV1",
	"fail-swap-on":                        "failSwapOn",
	"feature-gates":                       "featureGates",
	"file-check-frequency":                "fileCheckFrequency",
	"healthz-bind-address":                "healthzBindAddress",
	"healthz-port":                        "healthzPort",
	"http-check-frequency":                "httpCheckFrequency",
	"image-gc-high-threshold":             "imageGCHighThresholdPercent",
	"image-gc-low-threshold":              "imageGCLowThresholdPercent",
	"image-service-endpoint":              "imageServiceEndpoint",
	"kube-api-burst":                      "kubeAPIBurst",
	"kube-api-content-type":               "contentType",
	"kube-api-qps":                        "kubeAPIQPS",
	"kube-reserved":                       "kubeReserved",
	"kube-reserved-cgroup":                "kubeReservedCgroup",
	"local-storage-capacity-isolation":    "localStorageCapacityIsolation",
	"logging-format":                      "logging.format",
	"make-iptables-util-chains":           "makeIPTablesUtilChains",
	"manifest-url":                        "staticPodURL",
	"max-open-files":                      "maxOpenFiles",
	"max-pods":                            "maxPods",
	"memory-manager-policy":               "memoryManagerPolicy",
	"minimum-image-ttl-duration":          "imageMinimumGCAge",
	"node-status-max-images":              "nodeStatusMaxImages",
	"node-status-update-frequency":        "nodeStatusUpdateFrequency",
	"oom-score-adj":                       "oomScoreAdj",
	"pod-manifest-path":                   "staticPodPath",
	"pod-max-pids":                        "podPidsLimit",
	"pod-sysctls":                         "defaultPodSysctls", // GKE's kubelet alone has it
	"pods-per-core":                       "podsPerCore",
	"port":                                "port",
	"protect-kernel-defaults":             "protectKernelDefaults",
	"provider-id":                         "providerID",
	"qos-reserved":                        "qosReserved",
	"read-only-port":                      "readOnlyPort",
	"register-node":                       "registerNode",
	"register-with-taints":                "registerWithTaints",
	"registry-burst":                      "registryBurst",
	"registry-qps":                        "registryPullQPS",
	"reserved-memory":                     "reservedMemory",
	"reserved-cpus":                       "reservedSystemCPUs",
	"resolv-conf":                         "resolvConf",
	"rotate-certificates":                 "rotateCertificates",
	"rotate-server-certificates":          "serverTLSBootstrap",
	"runonce":                             "runOnce",
	"runtime-request-timeout":             "runtimeRequestTimeout",
	"seccomp-default":                     "seccompDefault",
	"serialize-image-pulls":               "serializeImagePulls",
	"system-reserved":                     "systemReserved",
	"system-reserved-cgroup":              "systemReservedCgroup",
	"tls-cert-file":                       "tlsCertFile",
	"tls-cipher-suites":                   "tlsCipherSuites",
	"tls-min-version":                     "tlsMinVersion",
	"tls-private-key-file":                "tlsPrivateKeyFile",
	"topology-manager-policy-options":     "topologyManagerPolicyOptions",
	"topology-manager-scope":              "topologyManagerScope",
	"topology-manager-policy":             "topologyManagerPolicy",
	"v":                                   "logging.verbosity",
	"volume-stats-agg-period":             "volumeStatsAggPeriod",
}

// shownFlags has the help of the setting flags that --help lists.
var shownFlags = map[string]string{
	"container-runtime-endpoint": "the runtime's `socket` (default unix:///run/containerd/containerd.sock)",
	"register-with-taints":       "`key=value:effect,...` to register the Node with",
	"v":                          "the log's `level` of detail; 4 and above are for debugging",
}

// override is one use of a setting's flag.
type override struct{ flag, text string }

func (c *Command) addSettingFlags(f *pflag.FlagSet) {
	var scratch kubeletconfig.KubeletConfiguration
	for _, name := range slices.Sorted(maps.Keys(settingFlags)) {
		target := reflect.Indirect(allocate(setting(&scratch, settingFlags[name])))
		set := func(text string) error {
			err := assign(target, text)
			if err == nil {
				c.overrides = append(c.overrides, override{name, text})
			}
			return err
		}
		switch {
		case target.Kind() == reflect.Bool:
			f.BoolFunc(name, shownFlags[name], set)
		case len(name) == 1:
			f.FuncP(name, name, shownFlags[name], set)
		default:
			f.Func(name, shownFlags[name], set)
		}
	}
}

// applyFlags replaces what the files say. The uses of a list's or a map's flag
// add up, and feature gates also add to the files'.
func (s *settings) applyFlags(overrides []override) {
	used := map[string]bool{"feature-gates": true}
	for _, o := range overrides {
		path := settingFlags[o.flag]
		target := setting(s.KubeletConfiguration, path)
		if !used[o.flag] {
			target.SetZero()
			maps.DeleteFunc(s.origins, func(p, _ string) bool { return strings.HasPrefix(p, path+".") })
		}
		used[o.flag] = true
		s.origins[path] = "--" + o.flag
		s.check(path, assign(reflect.Indirect(allocate(target)), o.text))
	}
}

// setting finds a field by its dotted name in the file.
func setting(config *kubeletconfig.KubeletConfiguration, path string) reflect.Value {
	v := reflect.ValueOf(config).Elem()
	for name := range strings.SplitSeq(path, ".") {
		v = v.FieldByIndex(fieldsByName(v.Type())[name])
	}
	return v
}

func fieldsByName(t reflect.Type) map[string][]int {
	fields := map[string][]int{}
	for f := range t.Fields() {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" {
			fields[name] = f.Index
		}
	}
	return fields
}

func allocate(v reflect.Value) reflect.Value {
	switch {
	case v.Kind() == reflect.Pointer && v.IsNil():
		v.Set(reflect.New(v.Type().Elem()))
	case v.Kind() == reflect.Map && v.IsNil():
		v.Set(reflect.MakeMap(v.Type()))
	}
	return v
}

// assign sets a value from a flag's text, or adds to it if it is a list or a map.
func assign(v reflect.Value, text string) (err error) {
	switch target := v.Addr().Interface().(type) {
	case *metav1.Duration:
		target.Duration, err = time.ParseDuration(text)
		return err
	case *[]kubeletconfig.MemoryReservation:
		more, err := parseReservedMemory(text)
		*target = append(*target, more...)
		return err
	case *v1.Taint:
		*target, err = parseTaint(text)
		return err
	case *bool:
		if *target, err = strconv.ParseBool(text); err != nil {
			return fmt.Errorf("%q is neither true nor false", text)
		}
		return nil
	}
	switch {
	case v.CanInt() || v.CanUint():
		return assignNumber(v, text)
	case v.Kind() == reflect.String:
		v.SetString(text)
		return nil
	default:
		return addItems(v, text)
	}
}

func assignNumber(v reflect.Value, text string) error {
	n, err := strconv.ParseInt(text, 10, v.Type().Bits())
	switch {
	case err != nil || v.CanUint() && n < 0:
		return errors.New("the value is not a whole number in this setting's range")
	case v.CanUint():
		v.SetUint(uint64(n))
	default:
		v.SetInt(n)
	}
	return nil
}

func addItems(v reflect.Value, text string) (err error) {
	for _, item := range splitList(text) {
		var key string
		if v.Kind() == reflect.Map {
			// Eviction thresholds are written memory.available<100Mi.
			if key, item, err = splitPair(item, "=<"); err != nil {
				return err
			}
		}
		element := reflect.New(v.Type().Elem()).Elem()
		if err := assign(element, item); err != nil {
			return err
		}
		if v.Kind() == reflect.Map {
			v.SetMapIndex(reflect.ValueOf(key), element)
		} else {
			v.Set(reflect.Append(v, element))
		}
	}
	return nil
}

func splitList(text string) []string {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func splitPair(item, separators string) (key, value string, err error) {
	i := strings.IndexAny(item, separators)
	if i < 0 {
		return "", "", fmt.Errorf("%q is not of the form key=value", item)
	}
	return strings.TrimSpace(item[:i]), strings.TrimSpace(item[i+1:]), nil
}
