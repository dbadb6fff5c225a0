package csi_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
	"github.com/resizelet/resizelet/test/csidriver/control"
)

func (e *env) askNode(path string) []byte {
	e.t.Helper()
	body, err := e.Admin.CoreV1().RESTClient().Get().AbsPath("/api/v1/nodes", cluster.NodeName, "proxy", path).DoRaw(e.Ctx)
	e.Must(err)
	return body
}

// volumeStats has the health too, which newer versions of the library lack.
type volumeStats struct {
	statsapi.VolumeStats
	VolumeHealthStats *struct{ Abnormal bool }
}

// summary is what /stats/summary says of a pod's volumes, by their names.
func (e *env) summary(pod *v1.Pod) map[string]volumeStats {
	e.t.Helper()
	var summary struct {
		Pods []struct {
			PodRef statsapi.PodReference
			Volume []volumeStats
		}
	}
	e.Must(json.Unmarshal(e.askNode("stats/summary"), &summary))
	volumes := map[string]volumeStats{}
	for _, p := range summary.Pods {
		for _, v := range p.Volume {
			if p.PodRef.UID == string(pod.UID) {
				volumes[v.Name] = v
			}
		}
	}
	return volumes
}

// series has the test's kubelet_volume_stats_* as "CLAIM REST_OF_THE_NAME".
func (e *env) series() map[string]uint64 {
	e.t.Helper()
	series := map[string]uint64{}
	for line := range strings.Lines(string(e.askNode("metrics"))) {
		name, rest, ours := strings.Cut(line, `{namespace="`+e.Namespace+`",persistentvolumeclaim="`)
		if name, isVolume := strings.CutPrefix(name, "kubelet_volume_stats_"); ours && isVolume {
			claim, text, _ := strings.Cut(rest, `"} `)
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			e.Must(err)
			series[claim+" "+name] = uint64(value)
		}
	}
	return series
}

// awaitFigures waits until both the summary and the metrics say of a claim what the pod sees.
func (e *env) awaitFigures(pod *v1.Pod, claim string) {
	e.t.Helper()
	e.Eventually("the figures of "+claim, func() (err error) {
		var unit, blocks, free, available, inodes, inodesFree uint64
		if _, err := fmt.Sscan(e.Exec(pod, "main", "stat -f -c '%S %b %f %a %c %d' /"+claim), &unit, &blocks, &free, &available, &inodes, &inodesFree); err != nil {
			return err
		}
		got, series := e.summary(pod)[claim], e.series()
		if got.PVCRef == nil || *got.PVCRef != (statsapi.PVCReference{Namespace: e.Namespace, Name: claim}) {
			return fmt.Errorf("the summary has %+v", got)
		}
		for name, figure := range map[string]struct{ got, want uint64 }{
			"capacity_bytes": {*got.CapacityBytes, blocks * unit}, "available_bytes": {*got.AvailableBytes, available * unit}, "used_bytes": {*got.UsedBytes, (blocks - free) * unit},
			"inodes": {*got.Inodes, inodes}, "inodes_free": {*got.InodesFree, inodesFree}, "inodes_used": {*got.InodesUsed, inodes - inodesFree},
		} {
			metric := series[claim+" "+name]
			err = errors.Join(err, want(figure.got == figure.want && metric == figure.want, "%s is %d, but %d in the summary and %d in the metrics", name, figure.want, figure.got, metric))
		}
		return err
	})
}

func (e *env) awaitHealth(pod *v1.Pod, claim string, abnormal bool) {
	e.t.Helper()
	e.Eventually("the health of "+claim, func() error {
		health := e.summary(pod)[claim].VolumeHealthStats
		metric, has := e.series()[claim+" health_status_abnormal"]
		return want(health != nil && health.Abnormal == abnormal && has && (metric == 1) == abnormal, "the summary has %+v, and the metric is %d (%t)", health, metric, has)
	})
}

func (e *env) fallsIll(pod *v1.Pod, v *loopcsi.Volume) {
	e.t.Helper()
	e.awaitHealth(pod, v.Claim, false)
	e.Must(e.driver.SetProblem(v.Handle, "a replica is missing"))
	e.awaitHealth(pod, v.Claim, true)
	event := e.WaitEvent(pod, "VolumeConditionAbnormal")
	e.same("the event", "Warning Volume "+v.Claim+": a replica is missing", event.Type+" "+event.Message)
	e.Must(e.driver.SetProblem(v.Handle, ""))
	e.awaitHealth(pod, v.Claim, false)
}

func TestStatisticsAndHealth(t *testing.T) {
	e := parallel(t, loopcsi.Options{})
	data, disk := e.driver.Claim(e.Env, "data"), e.driver.Claim(e.Env, "disk", loopcsi.Raw)
	onHost := e.bound("host", v1.PersistentVolumeSource{HostPath: &v1.HostPathVolumeSource{Path: e.TempDir()}})
	pod, sharer := e.create(newPod("db", data, disk, e.localDisk("local"), e.localDisk("raw", loopcsi.Raw), onHost)), e.run(newPod("sharer", data))
	pod = e.WaitReady(pod)
	e.awaitFigures(pod, "data")
	e.Exec(pod, "main", "for d in data local; do head -c 3000000 /dev/zero >/$d/table; sync /$d/table; done")
	e.awaitFigures(pod, "data")
	e.awaitFigures(sharer, "data")
	e.awaitFigures(pod, "local")
	e.Eventually("the sizes of the raw devices", func() error {
		series := e.series()
		return want(series["disk capacity_bytes"] == 320<<20 && series["raw capacity_bytes"] == 320<<20, "the series are %v", series)
	})
	volumes := e.summary(pod)
	_, hostMeasured := volumes["host"]
	e.check(want(!hostMeasured, "a hostPath is measured"), want(volumes["local"].VolumeHealthStats == nil, "a local volume has a health, and no driver to tell it"))
	e.fallsIll(pod, data)

	cluster.ResizeletOnly(t, "in the kubelet one hung volume stops the figures of the pod's others")
	lift := e.fault(control.Stats, data.Handle, control.Hang)
	e.Eventually("a call for statistics to hang", func() error {
		e.summary(pod)
		calls := e.calls(control.Stats, data.Handle)
		return want(calls[len(calls)-1].State == control.Hanging, "none does")
	})
	e.Exec(pod, "main", "rm /local/table; sync /local")
	e.awaitFigures(pod, "local")
	lift()
	e.Delete(pod)
	e.Delete(sharer)
	e.same("the series of pods that have gone", map[string]uint64{}, e.series())
}

func TestHealthFromItsOwnCall(t *testing.T) {
	cluster.ResizeletOnly(t, "the call is newer than the kubelet")
	e := parallel(t, loopcsi.Options{Flags: []string{"--health-call"}})
	data := e.driver.Claim(e.Env, "data")
	e.fallsIll(e.run(newPod("db", data)), data)
}
