package config

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/resizelet/resizelet/actors/shutdown"
	"github.com/resizelet/resizelet/store/checkpoint"
)

func TestDefaultsFollowTheRelease(t *testing.T) {
	type defaults struct {
		FailCgroupV1, Throttles bool
		Checkpoints             checkpoint.Format
		Sysctls                 int
	}
	for flags, want := range map[string]defaults{
		"":                  {Throttles: true},
		"--version=v1.35.0": {FailCgroupV1: true, Throttles: true},
		"--version=v1.35.0 --fail-cgroupv1=false --feature-gates=InPlacePodLevelResourcesVerticalScaling=true": {Throttles: true, Checkpoints: checkpoint.PodLevel},
		"--version=v1.36.2-gke.1": {FailCgroupV1: true, Throttles: true, Checkpoints: checkpoint.PodLevel},
		"--version=v1.37.0":       {FailCgroupV1: true, Checkpoints: checkpoint.PodLevel, Sysctls: 2},
	} {
		c := load(t, flags, header)
		equal(t, flags, defaults{c.Node.FailCgroupV1, c.Kubelet.MemoryThrottlingFactor != nil, c.Checkpoints, len(c.Pods.AllowedSysctls)}, want)
		equal(t, flags+": huge pages", c.HugePageAwareEviction, c.Release == 37)
		equal(t, flags+": ignored", strings.Contains(fmt.Sprint(c.Ignored), "by default"), false)
	}
	refuses(t, "not a version of Kubernetes 1.34 to 1.37", "--version=v1.38.0")
}

func TestFollow(t *testing.T) {
	for kubelet, want := range map[Release]Release{0: 34, 33: 34, 36: 36, 40: 37} {
		c := &Command{}
		c.Follow(kubelet)
		equal(t, "the release", c.Release(), want)
		equal(t, "--version", c.setVersion("v1.35.1"), nil)
		c.Follow(kubelet)
		equal(t, "the release that --version names", c.Release(), 35)
	}
}

func TestShutdownPeriods(t *testing.T) {
	equal(t, "by default", load(t, "", header).Shutdown, nil)
	equal(t, "two", load(t, "", header+"shutdownGracePeriod: 30s\nshutdownGracePeriodCriticalPods: 10s").Shutdown,
		[]shutdown.Period{{Grace: 20 * time.Second}, {Priority: 2_000_000_000, Grace: 10 * time.Second}})
}

func TestBadNodeSettings(t *testing.T) {
	const byPriority = "shutdownGracePeriodByPodPriority: [{priority: 1, shutdownGracePeriodSeconds: 5}"
	for text, want := range map[string]string{
		"shutdownGracePeriod: 10ms":                                            "k.yaml:3: shutdownGracePeriod: 10ms is not between 1s",
		"shutdownGracePeriodCriticalPods: 5s":                                  "a part of shutdownGracePeriod",
		byPriority + "]\nshutdownGracePeriod: 5s":                              "cannot go with shutdownGracePeriod",
		byPriority + ", {priority: 1}]":                                        "the priority 1 is there twice",
		byPriority + ", {shutdownGracePeriodSeconds: -1}]":                     "-1 is not between",
		"shutdownGracePeriod: 5s\nfeatureGates: {GracefulNodeShutdown: false}": "GracefulNodeShutdown is off",

		"defaultPodSysctls: {vm.swappiness: '1'}":                               "would apply to the whole node",
		"defaultPodSysctls: {'net.*': '1'}":                                     "is not a name",
		"defaultPodSysctls: {net.core.somaxconn: '1', net/core/somaxconn: '2'}": "the same sysctl",

		"enforceNodeAllocatable: [kube-reserved]":                                                     "needs kubeReservedCgroup",
		"enforceNodeAllocatable: [kube-reserved, kube-reserved-compressible]\nkubeReservedCgroup: /a": "cannot go with kube-reserved-compressible",
	} {
		refuses(t, want, "", header+text)
	}
}

func TestHeadersAreSecret(t *testing.T) {
	const url = "staticPodURL: http://pods.test/?key=s3cret\n"
	c := load(t, "--manifest-url-header=a:1,b:x:y --manifest-url-header=a:2", header+url+"staticPodURLHeader: {c: [d]}")
	equal(t, "the flags' headers", c.Static.URL.Header, http.Header{"A": {"1", "2"}, "B": {"x:y"}})
	c = load(t, "", header+url+`staticPodURLHeader: {x-token: ["s3cret\r\n"]}`)
	equal(t, "the file's headers", c.Static.URL.Header, http.Header{"X-Token": {"s3cret"}})
	equal(t, "differences", Differences(c, load(t, "", header)), []Difference{{"staticPodURL", "<masked>", ""}, {"staticPodURLHeader.x-token", "<masked>", ""}})
	for _, bad := range [][2]string{
		{"--manifest-url-header=s3cret", url},
		{"", url + `staticPodURLHeader: {a: ["s3\ncret s3cret"]}`},
		{"", url + `staticPodURLHeader: {"a: s3cret": [b]}`},
		{"", url + `staticPodURLHeader: {a: s3cret}`},
		{"", "staticPodURL: me:s3cret@pods.test"},
	} {
		if _, err := try(t, bad[0], header+bad[1]); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: the error is %v", bad, err)
		}
	}
}

// A kubelet with one of these off keeps a pod from what resizelet would give it.
func TestGatesOfPodFieldsCannotBeTurnedOff(t *testing.T) {
	for _, gate := range []string{"EnvFiles", "ImageVolume", "RestartAllContainersOnContainerExits", "UserNamespacesSupport"} {
		equal(t, gate+" off", len(load(t, "--feature-gates="+gate+"=false", header).Unhonoured), 1)
		equal(t, gate+" on", len(load(t, "--feature-gates="+gate+"=true", header).Unhonoured), 0)
	}
}
