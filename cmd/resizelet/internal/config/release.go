package config

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/store/checkpoint"
)

// Release is a minor release of Kubernetes 1. resizelet stands in for the kubelet of one,
// and takes its defaults and feature gates.
type Release uint

// The releases that resizelet can stand in for.
const (
	Oldest Release = 34
	Newest Release = 37
)

// ReleaseOf reads a version such as v1.35.2-eks-1a2b3c.
func ReleaseOf(text string) (Release, error) {
	v, err := version.ParseSemantic(text)
	if err != nil || v.Major() != 1 {
		return 0, fmt.Errorf("%.60q is not a version of Kubernetes", text)
	}
	return Release(v.Minor()), nil
}

func (r Release) String() string { return fmt.Sprintf("1.%d", uint(r)) }

// Supported reports whether resizelet can stand in for the release.
func (r Release) Supported() bool { return Oldest <= r && r <= Newest }

// Reported is the version that the Node shows, unless --version gives another.
func (r Release) Reported() string { return "v" + r.String() + ".0+resizelet." + report.Version }

// Follow makes the command stand in for a kubelet's release, or for the nearest that it
// can. A release that --version names comes first.
func (c *Command) Follow(kubelet Release) {
	if c.version == "" {
		c.release = min(max(kubelet, Oldest), Newest)
	}
}

// NamesRelease reports whether --version has settled the release.
func (c *Command) NamesRelease() bool { return c.version != "" }

// Release is the one that the command stands in for.
func (c *Command) Release() Release { return cmp.Or(c.release, Oldest) }

// setVersion reads --version, which is a switch unless it holds a version to report.
func (c *Command) setVersion(text string) error {
	if text == "raw" {
		text = "true"
	}
	if !strings.HasPrefix(text, "v") {
		return c.choose(ShowVersion)(text)
	}
	release, err := ReleaseOf(text)
	if err != nil || !release.Supported() {
		return fmt.Errorf("the value is not a version of Kubernetes %s to %s, such as v%[1]s.3-example.1", Oldest, Newest)
	}
	c.version, c.release = text, release
	return nil
}

// checkpointFormat follows a gate that resizelet has no use for itself: it always resizes pods' own resources.
func (s *settings) checkpointFormat() checkpoint.Format {
	on, set := s.FeatureGates["InPlacePodLevelResourcesVerticalScaling"]
	if on || !set && s.release >= 36 {
		return checkpoint.PodLevel
	}
	return checkpoint.ContainerLevel
}
