package tools

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const (
	lastReleaseCommit = "7b8c9af"
	// LastRelease is the program name of the daemon that users upgrade from.
	LastRelease = "resizelet-" + lastReleaseCommit
)

// fromHistory builds the last release's daemon. Today's flags change nothing that
// it does, and let it share the build of its libraries.
func (c *Cache) fromHistory() (string, error) {
	dir, err := c.Entry(LastRelease, func(dir string) error {
		root, err := ModuleRoot()
		if err != nil {
			return err
		}
		flags, err := releaseFlags(root)
		if err != nil {
			return err
		}
		source := filepath.Join(dir, "source")
		if err := Run(exec.Command("git", "-C", root, "archive", "--prefix=source/", "--output="+source+".tar", lastReleaseCommit)); err != nil {
			return fmt.Errorf("it is built from commit %s, which needs git and a clone with the whole history (git fetch --unshallow): %w", lastReleaseCommit, err)
		}
		if err := Run(exec.Command("tar", "--extract", "--file="+source+".tar", "--directory="+dir)); err != nil {
			return err
		}
		build := exec.Command("go", "build", "-buildvcs=false", "-o", filepath.Join(dir, LastRelease))
		build.Args = append(append(build.Args, flags...), "./cmd/resizelet")
		build.Dir, build.Env = source, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
		return Run(build)
	})
	return filepath.Join(dir, LastRelease), err
}
