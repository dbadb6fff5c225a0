package config

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// Action is what a command line asks for.
type Action uint8

const (
	Run              Action = iota
	ShowHelp                // print Usage
	ShowVersion             // print Version
	Thaw                    // thaw what a killed daemon left frozen, and exit
	WriteCheckpoints        // bring the kubelet's checkpoint files up to date with the store, and exit
	UnlabelNode             // remove the label and declared features of the last daemon from its Node, and exit
	CheckHandback           // say whether the kubelet's checkpoint files can be written, and exit
	Check                   // say whether the node can be taken over, and exit
)

type Command struct {
	Action Action
	asked  []Action // in the order of their flags

	configFile, configDir           string
	kubeconfig, bootstrapKubeconfig string
	rootDir, certDir                string
	nodeName                        string
	nodeIPs                         []netip.Addr
	nodeLabels                      map[string]string
	externalCloud                   bool
	allocatableIgnoresEviction      bool
	settingsFile                    string
	providerConfig, providerBinDir  string
	agentFlags                      []func(*AgentConfig) error

	version string  // to report, if not the daemon's own
	release Release // zero until --version or Follow sets it
	// ofKubelet is true for the command line of a kubelet, some of whose defaults differ.
	ofKubelet bool

	overrides           []override
	headerFlags         []string
	ignored, unhonoured []string
	errs                []error
}

// Parse reads the arguments that follow the program's name. It opens no file. For a
// Check it leaves their errors to Inspect, which lists them with all others.
func Parse(args []string) (*Command, error) {
	if c, err := parseRescue(args); c != nil || err != nil {
		return c, err
	}
	c := parse(args)
	switch {
	case slices.Contains(c.asked, Check) && slices.Contains(c.asked, ShowVersion):
		c.Action = Check
		c.errs = append(c.errs, errors.New("with --version the daemon would print its version and exit"))
	case c.Action == Run && c.kubeconfig == "":
		c.errs = append(c.errs, errors.New("--kubeconfig is required: resizelet does not run without a cluster"))
	}
	if c.Action == Run || c.Action == Check {
		c.nameNode()
		// These paths are handed to the runtime and written into files.
		c.makeAbsolute("", &c.rootDir, &c.certDir, &c.providerConfig, &c.providerBinDir)
	}
	if err := errors.Join(c.errs...); err != nil && c.Action != Check {
		return nil, err
	}
	return c, nil
}

// ParseKubelet reads the arguments of a kubelet whose working directory is dir. It leaves
// their errors to Inspect.
func ParseKubelet(args []string, dir string) *Command {
	c := parse(args)
	c.ofKubelet, c.settingsFile = true, ""
	c.nameNode()
	c.makeAbsolute(dir, &c.rootDir, &c.certDir, &c.configFile, &c.configDir, &c.kubeconfig, &c.providerConfig, &c.providerBinDir)
	return c
}

// parse goes on after a bad flag, so that one run shows them all.
func parse(args []string) *Command {
	c := &Command{nodeLabels: map[string]string{}}
	flags := c.flags()
	c.refuseUnknown(flags, args)
	err := flags.ParseAll(args, func(flag *pflag.Flag, text string) error {
		if err := flags.Set(flag.Name, text); err != nil {
			c.errs = append(c.errs, err)
		}
		return nil
	})
	if err != nil {
		c.errs = append(c.errs, err)
	}
	if flags.NArg() > 0 {
		c.errs = append(c.errs, fmt.Errorf("%q is not a flag; a switch is turned off as --name=false", flags.Arg(0)))
	}
	if c.rootDir == "" || c.certDir == "" {
		c.errs = append(c.errs, errors.New("--root-dir and --cert-dir cannot be empty"))
	}
	return c
}

// makeAbsolute starts relative paths from dir, or if that is empty from the working directory.
func (c *Command) makeAbsolute(dir string, paths ...*string) {
	for _, path := range paths {
		if *path == "" {
			continue
		}
		if !filepath.IsAbs(*path) {
			*path = filepath.Join(dir, *path)
		}
		var err error
		if *path, err = filepath.Abs(*path); err != nil {
			c.errs = append(c.errs, err)
		}
	}
}

// StateDir is Config.Cgroups.StateDir. It needs no file, so that a bad one
// cannot keep a container frozen.
func (c *Command) StateDir() string { return c.Layout().Own() }

func Usage() string {
	return `resizelet is a Kubernetes node agent that runs in the kubelet's place.

Usage:
  resizelet --config FILE --kubeconfig FILE [flags]

Flags:
` + new(Command).flags().FlagUsagesWrapped(120) + `
The kubelet's flags that stand for a setting of the configuration file, such as --max-pods, work too and override it.
`
}

func (c *Command) flags() *pflag.FlagSet {
	f := pflag.NewFlagSet("resizelet", pflag.ContinueOnError)
	f.SortFlags = false
	f.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
	})
	f.StringVar(&c.configFile, "config", "", "the KubeletConfiguration `file`")
	f.StringVar(&c.configDir, "config-dir", "", "a `directory` of *.conf files that are laid over --config in the order of their names")
	f.StringVar(&c.kubeconfig, "kubeconfig", "", "the `file` with the node's credentials")
	f.StringVar(&c.bootstrapKubeconfig, "bootstrap-kubeconfig", "", "a `file` with credentials to ask for the node's own, while --kubeconfig has none")
	f.StringVar(&c.certDir, "cert-dir", "/var/lib/kubelet/pki", "the `directory` for the node's certificates")
	f.StringVar(&c.rootDir, "root-dir", defaultRootDir, "the `directory` for pods' files and the daemon's store")
	f.StringVar(&c.nodeName, "hostname-override", "", "the Node's `name`, if not the machine's")
	f.Func("node-ip", "the node's `address`, or an IPv4 and an IPv6 address with a comma between", c.setNodeIPs)
	f.Func("node-labels", "`key=value,...` to register the Node with", c.addNodeLabels)
	f.Func("cloud-provider", "`external` leaves the Node's addresses and initialisation to a cloud controller manager", c.setCloudProvider)
	f.StringVar(&c.providerConfig, providerConfigFlag, "", "a CredentialProviderConfig `file`, or a directory of them")
	f.StringVar(&c.providerBinDir, providerBinDirFlag, "", "the `directory` of the credential providers' programs")
	c.addSettingFlags(f)

	c.addAgentFlags(f)
	f.BoolFunc("check", "say whether this node can be taken over, change nothing, and exit with 0 (yes), 3 (only by force) or 1 (no); "+
		"without --kubeconfig it takes the running kubelet's flags", c.choose(Check))
	c.addRescueFlags(f)
	f.BoolFunc("version", "print the version and exit; with a value such as v1.35.3-example.1, stand in for that release and report that as the Node's", c.setVersion)
	f.BoolFuncP("help", "h", "print this text and exit", c.choose(ShowHelp))

	f.BoolVar(&c.allocatableIgnoresEviction, "experimental-allocatable-ignore-eviction", false, "")
	f.StringArrayVar(&c.headerFlags, "manifest-url-header", nil, "")
	c.addIgnoredFlags(f)
	f.VisitAll(func(flag *pflag.Flag) { flag.Hidden = flag.Usage == "" })
	return f
}

func (c *Command) choose(action Action) func(string) error {
	return func(text string) error {
		on, err := strconv.ParseBool(text)
		if err != nil {
			return errors.New("the value is neither true nor false")
		}
		if on {
			c.Action, c.asked = action, append(c.asked, action)
		}
		return nil
	}
}

func (c *Command) nameNode() {
	if c.nodeName == "" {
		var err error
		if c.nodeName, err = os.Hostname(); err != nil {
			c.errs = append(c.errs, fmt.Errorf("read the machine's name (set one with --hostname-override): %w", err))
			return
		}
	}
	c.nodeName = strings.ToLower(strings.TrimSpace(c.nodeName))
	if err := checkNodeName(c.nodeName); err != nil {
		c.errs = append(c.errs, err)
	}
}

func (c *Command) setNodeIPs(text string) (err error) {
	c.nodeIPs, err = parseNodeIPs(text)
	return err
}

func (c *Command) addNodeLabels(text string) error {
	for _, item := range splitList(text) {
		key, value, err := splitPair(item, "=")
		if err != nil {
			return err
		}
		if err := checkNodeLabel(key, value); err != nil {
			return err
		}
		c.nodeLabels[key] = value
	}
	return nil
}

func (c *Command) setCloudProvider(name string) error {
	if c.externalCloud = name == "external"; !c.externalCloud && name != "" {
		return errors.New("no provider is built in: use external, with a cloud controller manager")
	}
	return nil
}
