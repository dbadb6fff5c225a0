package config

import (
	"maps"
	"slices"
)

// podGates has the feature gates with which the kubelet changes what pods get, and the
// value that resizelet's behaviour amounts to. Its other gates are about the control
// plane or its own workings, or only unlock a setting that is judged by itself.
var podGates = map[string]bool{
	"AllAlpha": false,
	"AllowOverwriteTerminationGracePeriodSeconds":    false,
	"ChangeContainerStatusOnKubeletRestart":          false,
	"ClusterTrustBundleProjection":                   true,
	"ContainerRestartRules":                          true,
	"DRAExtendedResource":                            false,
	"DRANodeAllocatableResources":                    false,
	"EnvFiles":                                       true,
	"GitRepoVolumeDriver":                            false,
	"HostnameOverride":                               true,
	"ImageVolume":                                    true,
	"ImageVolumeWithDigest":                          false,
	"InPlacePodVerticalScaling":                      true,
	"KubeletFineGrainedAuthz":                        true,
	"KubeletSeparateDiskGC":                          true,
	"LocalStorageCapacityIsolationFSQuotaMonitoring": false,
	"PodCertificateRequest":                          true,
	"PodLevelResourceManagers":                       false,
	"PodLevelResources":                              true,
	"PodLogsQuerySplitStreams":                       false,
	"PodObservedGenerationTracking":                  true,
	"PodReadyToStartContainersCondition":             true,
	"PreventStaticPodAPIReferences":                  true,
	"ReduceDefaultCrashLoopBackOffDecay":             false,
	"RestartAllContainersOnContainerExits":           true,
	"RuntimeClassInImageCriApi":                      false,
	"SupplementalGroupsPolicy":                       true,
	"UserNamespacesHostNetworkSupport":               false,
	"UserNamespacesSupport":                          true,
	"VolumeBindMountOptions":                         false,
}

// switchedGates has the gates that resizelet can turn on and off, each with the first
// release in which it is on by default. Read them with gate.
var switchedGates = map[string]Release{
	"KubeletServiceAccountTokenForCredentialProviders": Oldest,

	"KubeletEnsureSecretPulledImages": Oldest, // the kubelet's default from 1.35
	"ExecProbeTimeout":                Oldest,

	"SELinuxMount":         37,
	"MemoryQoS":            37,
	"ContainerStopSignals": Newest + 1,

	"ResourceHealthStatus":             36,
	"DisableCPUQuotaWithExclusiveCPUs": Oldest,

	"GracefulNodeShutdown":                   Oldest,
	"GracefulNodeShutdownBasedOnPodPriority": Oldest,
	"HugepageAwareEviction":                  37,
}

// gate reports whether one of switchedGates is on.
func (s *settings) gate(name string) bool {
	if on, set := s.FeatureGates[name]; set {
		return on
	}
	since, known := switchedGates[name]
	return known && s.release >= since
}

// allBeta sets gates of both values above, so neither of its own matches resizelet.
const allBeta = "AllBeta"

func (s *settings) checkGates() {
	for _, gate := range slices.Sorted(maps.Keys(s.FeatureGates)) {
		path := "featureGates." + gate
		switch fixed, matters := podGates[gate]; {
		case gate == allBeta:
			s.cannotHonour(path, "resizelet's features cannot be switched")
		case switchedGates[gate] != 0:
		case !matters || fixed == s.FeatureGates[gate]:
			s.ignore(path, "")
		case fixed:
			s.cannotHonour(path, "resizelet cannot turn it off")
		default:
			s.cannotHonour(path, "resizelet cannot turn it on")
		}
	}
}
