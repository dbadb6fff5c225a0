package config

import (
	"errors"
	"io"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/resizelet/resizelet/actors/core/paths"
)

const defaultRootDir = "/var/lib/kubelet"

func (c *Command) addRescueFlags(f *pflag.FlagSet) {
	f.BoolFunc("thaw", "thaw any container that a killed daemon left frozen, and exit", c.choose(Thaw))
	f.BoolFunc("write-checkpoints", "bring the kubelet's checkpoint files up to date with the store, and exit", c.choose(WriteCheckpoints))
	f.BoolFunc("check-handback", "say whether the kubelet's checkpoint files can be written, and exit with 0 (yes) or 3 (no)", c.choose(CheckHandback))
	f.BoolFunc("unlabel-node", "remove the label and declared features of a daemon that has stopped from its Node, and exit", c.choose(UnlabelNode))
}

// parseRescue returns nil unless the arguments ask for an action that clears up
// after the daemon. Those read only --root-dir, so that the flag which keeps the
// daemon from starting does not stop them too.
func parseRescue(args []string) (*Command, error) {
	c := &Command{}
	f := pflag.NewFlagSet("resizelet", pflag.ContinueOnError)
	f.SetOutput(io.Discard)
	f.SetNormalizeFunc(c.flags().GetNormalizeFunc())
	f.ParseErrorsAllowlist.UnknownFlags = true
	f.StringVar(&c.rootDir, "root-dir", defaultRootDir, "")
	c.addRescueFlags(f)
	err := f.Parse(args)
	switch {
	case c.Action == Run, errors.Is(err, pflag.ErrHelp):
		return nil, nil
	case err != nil:
		return nil, err
	case c.rootDir == "":
		return nil, errors.New("--root-dir cannot be empty")
	}
	c.rootDir, err = filepath.Abs(c.rootDir)
	return c, err
}

// Layout has the root dir, which needs no file, and no other path.
func (c *Command) Layout() paths.Layout { return paths.Layout{Root: c.rootDir} }

// HasKubeconfig reports whether the command line names the node's credentials.
func (c *Command) HasKubeconfig() bool { return c.kubeconfig != "" }
