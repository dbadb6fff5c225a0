package config

import (
	"cmp"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/core/paths"
	"github.com/resizelet/resizelet/actors/eviction"
	"github.com/resizelet/resizelet/actors/gc"
	"github.com/resizelet/resizelet/actors/node"
	"github.com/resizelet/resizelet/actors/node/identity"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/cri/cgroup"
)

// resolve checks each setting where it takes it. If s.err is then set, the
// result has bad values, and no daemon may run with it.
func (s *settings) resolve(c *Command) *Config {
	s.require(filepath.IsAbs(s.PodLogsDir), "podLogsDir", "the path must be absolute")
	s.checkServer()
	paths := paths.Layout{Root: c.rootDir, PodLogs: filepath.Clean(s.PodLogsDir), ContainerLogs: "/var/log/containers"}
	config := &Config{
		Version: cmp.Or(c.version, s.release.Reported()),
		Release: s.release,
		Node:    s.node(c),
		Layout:  paths,
		Client: identity.ClientOptions{
			NodeName: c.nodeName, Kubeconfig: c.kubeconfig, BootstrapKubeconfig: c.bootstrapKubeconfig,
			CertDir: c.certDir, Rotate: s.RotateCertificates,
			QPS:         atLeast(s, "kubeAPIQPS", *s.KubeAPIQPS, 0),
			Burst:       atLeast(s, "kubeAPIBurst", s.KubeAPIBurst, 1),
			ContentType: oneOf(s, "contentType", s.ContentType, runtime.ContentTypeProtobuf, runtime.ContentTypeJSON),
		},
		Serving: identity.ServingOptions{
			NodeName: c.nodeName, CertDir: c.certDir,
			CertFile: s.TLSCertFile, KeyFile: s.TLSPrivateKeyFile, Request: s.ServerTLSBootstrap,
		},
		Runtime: s.runtime(),
		Cgroups: cgroup.Options{
			Driver:   oneOf(s, "cgroupDriver", cgroup.Driver(s.CgroupDriver), cgroup.Cgroupfs, cgroup.Systemd),
			Root:     s.CgroupRoot,
			StateDir: c.StateDir(),
		},
		Eviction: s.eviction(c.nodeName),
		Shutdown: s.shutdown(),
		Images:   s.images(),
		Logs:     s.logs(),
		Pods:     s.pods(),
		Pulls:    s.pulls(c),
		Static:   Static{Path: s.StaticPodPath, Recheck: s.period("fileCheckFrequency", s.FileCheckFrequency), URL: s.staticURL()},
		Events:   Rate{QPS: atLeast(s, "eventRecordQPS", *s.EventRecordQPS, 0), Burst: atLeast(s, "eventBurst", s.EventBurst, 1)},
		Process: Process{
			JSONLogs:     oneOf(s, "logging.format", s.Logging.Format, "text", "json") == "json",
			OOMScoreAdj:  int(between(s, "oomScoreAdj", *s.OOMScoreAdj, -1000, 1000)),
			MaxOpenFiles: uint64(atLeast(s, "maxOpenFiles", s.MaxOpenFiles, 0)),
		},
		VolumePeriod: s.VolumeStatsAggPeriod.Duration,
		Kubelet:      s.KubeletConfiguration,
	}
	config.ReservedCgroups, config.Checkpoints = s.reservedCgroups(), s.checkpointFormat()
	config.HugePageAwareEviction = s.gate("HugepageAwareEviction")
	config.Topology = s.topology(config.Node.Reserved)
	config.Pods.ExclusiveCPUQuota, config.Pods.DeviceHealth = !s.gate("DisableCPUQuotaWithExclusiveCPUs"), s.gate("ResourceHealthStatus")
	config.Kubelet.TypeMeta = metav1.TypeMeta{}
	config.Ignored, config.Unhonoured = s.ignored, s.unhonoured
	return config
}

func (s *settings) node(c *Command) node.Settings {
	for i, taint := range s.RegisterWithTaints {
		s.check("registerWithTaints", checkTaint(taint))
		for _, earlier := range s.RegisterWithTaints[:i] {
			s.require(!earlier.MatchTaint(&taint), "registerWithTaints", taint.Key+" is there twice with one effect")
		}
	}
	return node.Settings{
		Name: c.nodeName, RootDir: c.rootDir, IPs: c.nodeIPs, Labels: c.nodeLabels, ExternalCloud: c.externalCloud,
		ProviderID:         s.ProviderID,
		Taints:             s.RegisterWithTaints,
		Register:           *s.RegisterNode,
		ControllerAttaches: *s.EnableControllerAttachDetach,
		ProtectKernel:      s.ProtectKernelDefaults,
		FailSwapOn:         *s.FailSwapOn,
		FailCgroupV1:       *s.FailCgroupV1,
		Port:               between(s, "port", s.Port, 1, math.MaxUint16),
		MaxPods:            atLeast(s, "maxPods", s.MaxPods, 0),
		PodsPerCore:        atLeast(s, "podsPerCore", s.PodsPerCore, 0),
		EphemeralStorage:   *s.LocalStorageCapacityIsolation,
		Reserved:           s.reserved(c.allocatableIgnoresEviction),
		MaxImages:          int(atLeast(s, "nodeStatusMaxImages", *s.NodeStatusMaxImages, -1)),
		CheckPeriod:        s.period("nodeStatusUpdateFrequency", s.NodeStatusUpdateFrequency),
		ReportPeriod:       s.period("nodeStatusReportFrequency", s.NodeStatusReportFrequency),
		LeaseDuration:      time.Duration(atLeast(s, "nodeLeaseDurationSeconds", s.NodeLeaseDurationSeconds, 1)) * time.Second,
	}
}

// checkServer checks what the HTTPS API reads from Config.Kubelet.
func (s *settings) checkServer() {
	_, err := parseIP(s.Address)
	s.check("address", err)
	_, err = parseIP(s.HealthzBindAddress)
	s.check("healthzBindAddress", err)
	between(s, "healthzPort", *s.HealthzPort, 0, math.MaxUint16)
	oneOf(s, "authorization.mode", s.Authorization.Mode, "Webhook", "AlwaysAllow")
	s.require(s.TLSCertFile == "" || s.TLSPrivateKeyFile != "", "tlsCertFile", "a certificate needs tlsPrivateKeyFile")
	s.require(s.TLSCertFile != "" || s.TLSPrivateKeyFile == "", "tlsPrivateKeyFile", "a key needs tlsCertFile")
}

func (s *settings) runtime() cri.Options {
	isSocket := func(endpoint string) bool { return filepath.IsAbs(strings.TrimPrefix(endpoint, "unix://")) }
	const form = "the endpoint must be a socket, such as unix:///run/containerd/containerd.sock"
	s.require(isSocket(s.ContainerRuntimeEndpoint), "containerRuntimeEndpoint", form)
	s.require(s.ImageServiceEndpoint == "" || isSocket(s.ImageServiceEndpoint), "imageServiceEndpoint", form)
	return cri.Options{
		Endpoint:      s.ContainerRuntimeEndpoint,
		ImageEndpoint: s.ImageServiceEndpoint,
		Timeout:       s.period("runtimeRequestTimeout", s.RuntimeRequestTimeout),
	}
}

func (s *settings) eviction(nodeName string) eviction.Options {
	thresholds, err := eviction.ParseThresholds(s.EvictionHard, s.EvictionSoft, s.EvictionSoftGracePeriod, s.EvictionMinimumReclaim)
	if err != nil {
		// Each line starts with the setting's name.
		for line := range strings.Lines(err.Error()) {
			path, cause, _ := strings.Cut(strings.TrimSpace(line), ": ")
			s.require(false, path, cause)
		}
	}
	return eviction.Options{
		NodeName:         nodeName,
		Thresholds:       thresholds,
		TransitionPeriod: atLeast(s, "evictionPressureTransitionPeriod", s.EvictionPressureTransitionPeriod.Duration, 0),
		MaxPodGrace:      time.Duration(s.EvictionMaxPodGracePeriod) * time.Second,
		StorageLimits:    *s.LocalStorageCapacityIsolation,
	}
}

func (s *settings) images() gc.ImagePolicy {
	p := gc.ImagePolicy{
		HighPercent: int(between(s, "imageGCHighThresholdPercent", *s.ImageGCHighThresholdPercent, 0, 100)),
		LowPercent:  int(between(s, "imageGCLowThresholdPercent", *s.ImageGCLowThresholdPercent, 0, 100)),
		MinAge:      atLeast(s, "imageMinimumGCAge", s.ImageMinimumGCAge.Duration, 0),
		MaxAge:      s.ImageMaximumGCAge.Duration,
	}
	s.require(p.LowPercent < p.HighPercent, "imageGCHighThresholdPercent", fmt.Sprintf("the value must be above imageGCLowThresholdPercent, which is %d", p.LowPercent))
	s.require(p.MaxAge == 0 || p.MaxAge > p.MinAge, "imageMaximumGCAge", fmt.Sprintf("the value must be above imageMinimumGCAge, which is %s", p.MinAge))
	return p
}

func (s *settings) logs() gc.LogPolicy {
	size, err := resource.ParseQuantity(s.ContainerLogMaxSize)
	s.require(err == nil, "containerLogMaxSize", fmt.Sprintf("%q is not a quantity such as 10Mi", s.ContainerLogMaxSize))
	return gc.LogPolicy{
		MaxSize:  size.Value(),
		MaxFiles: int(atLeast(s, "containerLogMaxFiles", *s.ContainerLogMaxFiles, 2)),
		Interval: s.period("containerLogMonitorInterval", *s.ContainerLogMonitorInterval),
	}
}

func (s *settings) pods() Pods {
	const longestDelay = 5 * time.Minute
	delay := ptr.Deref(s.CrashLoopBackOff.MaxContainerRestartPeriod, metav1.Duration{Duration: longestDelay})
	p := Pods{
		ClusterDomain:        s.ClusterDomain,
		ResolvConf:           *s.ResolverConfig,
		CPUQuota:             *s.CPUCFSQuota,
		CPUPeriod:            between(s, "cpuCFSQuotaPeriod", s.CPUCFSQuotaPeriod.Duration, time.Millisecond, time.Second),
		PIDsLimit:            *s.PodPidsLimit,
		SingleProcessOOMKill: ptr.Deref(s.SingleProcessOOMKill, false),
		Memory:               s.memoryPolicy(),
		IDsPerPod:            s.idsPerPod(),
		ReportStopSignals:    s.gate("ContainerStopSignals"),
		SeccompDefault:       *s.SeccompDefault,
		AllowedSysctls:       s.allowedSysctls(),
		DefaultSysctls:       s.defaultSysctls(),
		SELinuxMount:         s.gate("SELinuxMount"),
		IgnoreExecTimeouts:   !s.gate("ExecProbeTimeout"),
		MaxRestartDelay:      between(s, "crashLoopBackOff.maxContainerRestartPeriod", delay.Duration, time.Second, longestDelay),
	}
	for _, text := range s.ClusterDNS {
		ip, err := parseIP(text)
		s.check("clusterDNS", err)
		p.ClusterDNS = append(p.ClusterDNS, ip)
	}
	return p
}

func (s *settings) period(path string, d metav1.Duration) time.Duration {
	s.require(d.Duration > 0, path, fmt.Sprintf("%s is not above zero", d.Duration))
	return d.Duration
}

type integer interface{ ~int32 | ~int64 }

func atLeast[T integer](s *settings, path string, value, least T) T {
	s.require(value >= least, path, fmt.Sprintf("%v is below %v", value, least))
	return value
}

func between[T integer](s *settings, path string, value, least, most T) T {
	s.require(value >= least && value <= most, path, fmt.Sprintf("%v is not between %v and %v", value, least, most))
	return value
}

func oneOf[T ~string](s *settings, path string, value T, choices ...T) T {
	s.require(slices.Contains(choices, value), path, fmt.Sprintf("%q is not one of %q", value, choices))
	return value
}
