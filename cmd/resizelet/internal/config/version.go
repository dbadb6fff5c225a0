package config

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

const (
	// Kubernetes is the release whose kubelet resizelet stands in for.
	Kubernetes = "1.34"
	// Version is the daemon's, and by default what the Node reports as its kubelet's.
	Version = "v" + Kubernetes + ".0+resizelet.0.1.0"
)

// setVersion reads --version, which is a switch unless it holds a version to report.
func (c *Command) setVersion(text string) error {
	if text == "raw" {
		text = "true"
	}
	if !strings.HasPrefix(text, "v") {
		return c.choose(ShowVersion)(text)
	}
	v, err := version.ParseSemantic(text)
	if err != nil || fmt.Sprintf("%d.%d", v.Major(), v.Minor()) != Kubernetes {
		return fmt.Errorf("the value is not a version of Kubernetes %[1]s, such as v%[1]s.3-example.1", Kubernetes)
	}
	c.version = text
	return nil
}
