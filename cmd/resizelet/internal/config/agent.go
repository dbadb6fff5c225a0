package config

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/resizelet/resizelet/actors/server/admin"
	"github.com/resizelet/resizelet/actors/server/admin/client"
)

// DefaultSettingsFile is read if it exists.
const DefaultSettingsFile = "/etc/resizelet/settings.yaml"

// AgentConfig is the settings that the kubelet does not have. They have a file of their
// own, so that the kubelet's stays valid for the kubelet.
type AgentConfig struct {
	// ShrinkWatch is how long usage is watched before a memory limit is lowered.
	ShrinkWatch time.Duration
	// ShrinkPatience is how long a shrink that is blocked out of caution shows no Error.
	ShrinkPatience time.Duration
	// RelistPeriod is how often the runtime is listed in case an event was
	// lost; zero for never.
	RelistPeriod time.Duration
	// DirectCgroupWrites is false where only the runtime may size a container.
	DirectCgroupWrites bool
	LogLevel           slog.Level
	MetricsAddress     MetricsAddress
	AdminSocket        string
}

// MetricsAddress is where /metrics is served without authentication.
type MetricsAddress struct {
	// HostPort is empty for no listener.
	HostPort string
	// Explicit is false for the default, which any local process can read without
	// the operator having chosen so.
	Explicit bool
}

// agentSetting is a key of the file and the flag that overrides it. Both go
// through the one parser.
type agentSetting struct {
	key, flag, usage string
	set              func(o *AgentConfig, text string) error
}

var agentSettings = []agentSetting{
	{"shrinkWatch", "shrink-watch", "the `time` for which memory usage is watched before a limit is lowered (default 5s)",
		func(o *AgentConfig, text string) error { return setDuration(&o.ShrinkWatch, text) }},
	{"shrinkPatience", "shrink-patience", "the `time` for which a memory shrink that is held out of caution shows no Error (default 5m)",
		func(o *AgentConfig, text string) error { return setDuration(&o.ShrinkPatience, text) }},
	{"relistPeriod", "relist-period", "the `time` between lists of the runtime, in case an event was lost; 0 for never (default 1m)",
		func(o *AgentConfig, text string) error { return setDuration(&o.RelistPeriod, text) }},
	{"directCgroupWrites", "direct-cgroup-writes", "write containers' cgroups before telling the runtime; set to false where an NRI plugin rewrites sizes (default true)",
		(*AgentConfig).setDirectWrites},
	{"logLevel", "log-level", "the log's `level`: debug, info, warn or error (default info, or debug from -v=4)",
		func(o *AgentConfig, text string) (err error) { o.LogLevel, err = admin.ParseLevel(text); return err }},
	{"metricsAddress", "metrics-address", "the `address:port` of the plain /metrics listener, or off (default 127.0.0.1:9257, without the series that name pods)",
		(*AgentConfig).setMetricsAddress},
	{"adminSocket", "admin-socket", "the `path` of the socket for resizectl (default " + client.DefaultSocket + ")",
		(*AgentConfig).setAdminSocket},
}

func setDuration(into *time.Duration, text string) (err error) {
	if *into, err = time.ParseDuration(text); err != nil || *into < 0 || *into > 24*time.Hour {
		return fmt.Errorf("%.40q is not a time from 0s to 24h, such as 30s", text)
	}
	return nil
}

func (o *AgentConfig) setDirectWrites(text string) error {
	if o.DirectCgroupWrites = text == "true"; !o.DirectCgroupWrites && text != "false" {
		return fmt.Errorf("%.40q is not true or false", text)
	}
	return nil
}

func (o *AgentConfig) setMetricsAddress(text string) error {
	if text == "off" || text == "false" || text == "" { // to YAML, a bare off is false
		o.MetricsAddress = MetricsAddress{}
		return nil
	}
	o.MetricsAddress = MetricsAddress{HostPort: text, Explicit: true}
	if _, port, named := strings.Cut(text, ":"); named && (text[0] == ':' || strings.HasPrefix(text, "localhost:")) {
		text = "0.0.0.0:" + port
	}
	if address, err := netip.ParseAddrPort(text); err != nil || address.Port() == 0 {
		return fmt.Errorf("%.60q is not an address and a port, such as 127.0.0.1:9257, or off", o.MetricsAddress.HostPort)
	}
	return nil
}

func (o *AgentConfig) setAdminSocket(text string) error {
	const longest = 107 // what the kernel takes
	if o.AdminSocket = text; !filepath.IsAbs(text) || len(text) > longest {
		return fmt.Errorf("%.120q is not an absolute path of at most %d bytes", text, longest)
	}
	return nil
}

func (c *Command) addAgentFlags(f *pflag.FlagSet) {
	f.StringVar(&c.settingsFile, "settings", DefaultSettingsFile, "the `file` with resizelet's own settings, which the next flags override; the default one need not exist")
	for _, s := range agentSettings {
		note := func(text string) error {
			err := s.set(new(AgentConfig), text)
			if err == nil {
				c.agentFlags = append(c.agentFlags, func(o *AgentConfig) error { return s.set(o, text) })
			}
			return err
		}
		if strings.Contains(s.usage, "`") {
			f.Func(s.flag, s.usage, note)
		} else {
			f.BoolFunc(s.flag, s.usage, note)
		}
	}
}

// loadAgentConfig lays the file and then the flags over the defaults.
func (c *Command) loadAgentConfig(verbosity int) (AgentConfig, error) {
	o := AgentConfig{
		ShrinkWatch: 5 * time.Second, ShrinkPatience: 5 * time.Minute, RelistPeriod: time.Minute,
		DirectCgroupWrites: true, MetricsAddress: MetricsAddress{HostPort: "127.0.0.1:9257"}, AdminSocket: client.DefaultSocket,
	}
	const showsEveryStep = 4
	if verbosity >= showsEveryStep {
		o.LogLevel = slog.LevelDebug
	}
	if _, err := os.Stat(c.settingsFile); c.settingsFile != DefaultSettingsFile || !errors.Is(err, fs.ErrNotExist) {
		if err := o.read(c.settingsFile); err != nil {
			return o, err
		}
	}
	for _, set := range c.agentFlags {
		if err := set(&o); err != nil {
			return o, err
		}
	}
	return o, nil
}

func (o *AgentConfig) read(path string) error {
	data, err := readBounded(path)
	if err != nil {
		return fmt.Errorf("read resizelet's settings: %w", err)
	}
	f := &file{path: path, origins: map[string]string{}}
	if err := f.parse(data); errors.Is(err, errEmpty) {
		return nil
	} else if err != nil {
		return err
	}
	var errs []error
	for _, lost := range f.ignored { // a repeated key, or a second document
		errs = append(errs, errors.New(lost))
	}
	for _, key := range slices.Sorted(maps.Keys(f.values)) {
		if err := o.take(key, f.values); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", f.where(key), err))
		}
	}
	return errors.Join(errs...)
}

func (o *AgentConfig) take(key string, values object) error {
	i := slices.IndexFunc(agentSettings, func(s agentSetting) bool { return s.key == key })
	switch {
	case i < 0:
		return fmt.Errorf("%.60q is not a setting; the nearest is %s", key, nearestKey(key))
	case values[key] == nil:
		return nil
	}
	if err := agentSettings[i].set(o, fmt.Sprint(values[key])); err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}

func nearestKey(typed string) string {
	var keys []string
	for _, s := range agentSettings {
		keys = append(keys, s.key)
	}
	return nearest(typed, keys)
}

// nearest is the name that was most likely meant.
func nearest(typed string, names []string) string {
	typed = strings.ToLower(typed[:min(len(typed), 60)])
	return slices.MinFunc(names, func(a, b string) int {
		return edits(typed, strings.ToLower(a)) - edits(typed, strings.ToLower(b))
	})
}

// edits counts the bytes to add, drop or replace to make one text of the other.
func edits(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		corner := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				corner++
			}
			corner, row[j+1] = row[j+1], min(corner, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
