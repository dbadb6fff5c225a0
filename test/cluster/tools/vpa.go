package tools

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const vpaVersion = "1.8.1"

// fromVPA returns the Vertical Pod Autoscaler's recommender or updater. They are built
// in their own module, which go install refuses for its exclude directives.
func (c *Cache) fromVPA(name string) (string, error) {
	dir, err := c.Entry("vpa-"+vpaVersion, func(dir string) error {
		source, err := downloadVPA(dir)
		if err != nil {
			return err
		}
		cmd := exec.Command("go", "build", "-trimpath", "-ldflags=-s", "-o", dir+"/", "./pkg/recommender", "./pkg/updater")
		cmd.Dir, cmd.Env = source, append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=-buildvcs=false")
		return Run(cmd)
	})
	return filepath.Join(dir, name), err
}

// vpaCRDs returns the manifest of the Vertical Pod Autoscaler's CRDs.
func (c *Cache) vpaCRDs() (string, error) {
	const name = "crds.yaml"
	dir, err := c.Entry("vpa-crds-"+vpaVersion, func(dir string) error {
		source, err := downloadVPA(dir)
		if err != nil {
			return err
		}
		text, err := os.ReadFile(filepath.Join(source, "deploy", "vpa-v1-crd-gen.yaml"))
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, name), text, 0o644)
	})
	return filepath.Join(dir, name), err
}

// downloadVPA returns the directory of its source. It runs in dir, outside this module,
// whose go.sum would change.
func downloadVPA(dir string) (string, error) {
	cmd := exec.Command("go", "mod", "download", "-json", "k8s.io/autoscaler/vertical-pod-autoscaler@v"+vpaVersion)
	cmd.Dir = dir
	out, err := cmd.Output()
	var module struct{ Dir string }
	if err == nil {
		err = json.Unmarshal(out, &module)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return module.Dir, nil
}
