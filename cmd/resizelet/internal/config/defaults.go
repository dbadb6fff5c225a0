package config

import (
	_ "embed"
	"reflect"

	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"
)

//go:embed defaults.yaml
var defaultsFile []byte

func defaults(release Release) *kubeletconfig.KubeletConfiguration {
	config := &kubeletconfig.KubeletConfiguration{}
	if err := yaml.UnmarshalStrict(defaultsFile, config); err != nil {
		panic(err) // the file is compiled in
	}
	if release >= 35 {
		config.FailCgroupV1 = new(true)
	}
	if release >= 36 {
		config.MemoryReservationPolicy = kubeletconfig.NoneMemoryReservationPolicy
	}
	if release >= 37 {
		config.MemoryThrottlingFactor = nil
	}
	return config
}

func fillDefaults(config *kubeletconfig.KubeletConfiguration, release Release) {
	if config.NodeStatusReportFrequency.Duration == 0 {
		config.NodeStatusReportFrequency = config.NodeStatusUpdateFrequency
	}
	fillZero(reflect.ValueOf(config).Elem(), reflect.ValueOf(defaults(release)).Elem())
}

// fillReportFrequency comes before the drop-ins, whose nodeStatusUpdateFrequency the
// kubelet does not take for the default of nodeStatusReportFrequency.
func fillReportFrequency(main object) {
	var config kubeletconfig.KubeletConfiguration
	_, _ = decode(main, &config)  // what does not decode has been reported and left out
	fillDefaults(&config, Oldest) // this default is the same in every release
	main["nodeStatusReportFrequency"] = config.NodeStatusReportFrequency.Duration.String()
}

// kubeletFlagDefaults is what a kubelet without --config starts from, and resizelet does not.
func kubeletFlagDefaults() object {
	return object{
		"authentication": object{"anonymous": object{"enabled": true}, "webhook": object{"enabled": false}},
		"authorization":  object{"mode": "AlwaysAllow"},
		"readOnlyPort":   10255,
	}
}

func fillZero(v, fallback reflect.Value) {
	switch {
	case fallback.IsZero():
	case v.IsZero():
		v.Set(fallback)
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			fillZero(v.Field(i), fallback.Field(i))
		}
	}
}

// fillEvictionDefaults applies to the main file alone: a threshold there drops
// all of the defaults, while one in a drop-in is laid over them. Without a main file
// the kubelet has no default thresholds.
func fillEvictionDefaults(main object) {
	if main["evictionHard"] != nil && main["mergeDefaultEvictionSettings"] != true {
		return
	}
	hard := object{
		"memory.available":   "100Mi",
		"nodefs.available":   "10%",
		"nodefs.inodesFree":  "5%",
		"imagefs.available":  "15%",
		"imagefs.inodesFree": "5%",
	}
	given, _ := main["evictionHard"].(object)
	merge(hard, given)
	main["evictionHard"] = hard
}
