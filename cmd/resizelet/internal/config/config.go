// Package config turns the kubelet's command line and configuration files into
// what each part of the daemon is started with. Parse reads the command line
// once; Load reads the files, and may be called again to see what they say now.
//
// Later sources win: the kubelet's defaults, --config, the files in
// --config-dir in the order of their names, and flags.
package config

import (
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"time"

	kubeletconfig "k8s.io/kubelet/config/v1beta1"

	"github.com/resizelet/resizelet/actors/allocator/topology"
	"github.com/resizelet/resizelet/actors/core/paths"
	"github.com/resizelet/resizelet/actors/eviction"
	"github.com/resizelet/resizelet/actors/gc"
	"github.com/resizelet/resizelet/actors/node"
	"github.com/resizelet/resizelet/actors/node/identity"
	"github.com/resizelet/resizelet/actors/node/reserved"
	"github.com/resizelet/resizelet/actors/shutdown"
	"github.com/resizelet/resizelet/actors/source/static"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/cri/cgroup"
	"github.com/resizelet/resizelet/cri/podspec"
	"github.com/resizelet/resizelet/store/checkpoint"
)

// Config is every setting, checked and with its default filled in. Where a field
// is another package's Options, only the settings in it are set.
type Config struct {
	// Version is what the Node reports as its kubelet's.
	Version string
	// Release is the one whose defaults and feature gates apply.
	Release Release
	// Checkpoints is the format that the kubelet of that release expects, with these gates.
	Checkpoints checkpoint.Format

	Node    node.Settings
	Layout  paths.Layout
	Client  identity.ClientOptions
	Serving identity.ServingOptions
	Runtime cri.Options
	// Cgroups has the driver to use if the runtime cannot name its own.
	Cgroups         cgroup.Options
	Topology        topology.Options
	Eviction        eviction.Options
	ReservedCgroups []reserved.Cgroup
	Shutdown        []shutdown.Period
	Images          gc.ImagePolicy
	Logs            gc.LogPolicy
	// HugePageAwareEviction takes huge pages off the memory that is available.
	HugePageAwareEviction bool
	// VolumePeriod is how long a measurement of a volume's size is reused.
	VolumePeriod time.Duration

	Agent   AgentConfig
	Pods    Pods
	Pulls   Pulls
	Static  Static
	Events  Rate
	Process Process

	// Kubelet is the configuration in force, as /configz shows it.
	Kubelet *kubeletconfig.KubeletConfiguration
	// Ignored names each setting, flag and feature gate that has no effect, and that pods
	// do not miss. Unhonoured names those that they do.
	Ignored, Unhonoured []string
}

// Pods is what the node gives every pod.
type Pods struct {
	ClusterDomain string
	ClusterDNS    []netip.Addr
	// ResolvConf is the node's resolver file; empty for none.
	ResolvConf string

	// CPUQuota is false where CPU limits are not enforced.
	CPUQuota  bool
	CPUPeriod time.Duration
	// ExclusiveCPUQuota keeps the quota of a container that has exclusive CPUs.
	ExclusiveCPUQuota bool
	// DeviceHealth shows the health of a container's devices in its status.
	DeviceHealth bool
	// PIDsLimit is not positive where there is no limit.
	PIDsLimit            int64
	SingleProcessOOMKill bool
	Memory               podspec.MemoryPolicy

	IDsPerPod uint32 // in a user namespace
	// ReportStopSignals shows the stop signal of every container in its status.
	ReportStopSignals bool

	SeccompDefault bool
	// SELinuxMount mounts any CSI volume with its label, and not only a ReadWriteOncePod one.
	SELinuxMount bool
	// AllowedSysctls are those that a pod may set, besides the ones that are safe in every release.
	AllowedSysctls []string
	DefaultSysctls map[string]string
	// MaxRestartDelay is the longest back-off before a container is restarted.
	MaxRestartDelay time.Duration
	// IgnoreExecTimeouts makes an exec probe that times out count for nothing.
	IgnoreExecTimeouts bool
}

// Rate is a token bucket. A QPS of zero means no limit.
type Rate struct{ QPS, Burst int32 }

type Static struct {
	Path    string // empty for none
	Recheck time.Duration
	URL     static.URL
}

// Process is about the daemon itself.
type Process struct {
	JSONLogs     bool
	OOMScoreAdj  int
	MaxOpenFiles uint64
}

// Load reads the configuration files. It changes nothing.
func (c *Command) Load() (*Config, error) {
	config, err := c.Inspect()
	if err != nil {
		return nil, err
	}
	return config, nil
}

// Inspect is Load for a check. With the error, which has a line for each error, it
// returns what the sound settings amount to, unless a file cannot be read at all.
func (c *Command) Inspect() (*Config, error) {
	s, readErr := c.readFiles()
	s.applyFlags(c.overrides)
	s.applyHeaderFlags(c.headerFlags)
	s.ignored, s.unhonoured = append(s.ignored, c.ignored...), slices.Clone(c.unhonoured)
	s.checkSupport()
	config := s.resolve(c)
	var agentErr error
	if !c.ofKubelet {
		config.Agent, agentErr = c.loadAgentConfig(int(s.Logging.Verbosity))
	}
	if readErr != nil {
		config = nil
	}
	return config, errors.Join(errors.Join(c.errs...), readErr, s.err(), agentErr)
}

// Warn logs what has no effect, if anything has none.
func (c *Config) Warn(log *slog.Logger) {
	if len(c.Unhonoured) > 0 {
		log.Warn("Pods do not get what some settings ask for", "ignored", strings.Join(c.Unhonoured, "; "))
	}
	if len(c.Ignored) > 0 {
		log.Warn("Some settings have no effect", "ignored", strings.Join(c.Ignored, "; "))
	}
}
