package csi

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/resizelet/resizelet/actors/core/paths"
	"github.com/resizelet/resizelet/actors/csi/plan"
)

func put(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), dirMode), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
}

func TestScanReadsWhatCrashesLeave(t *testing.T) {
	d := dirs{paths.Layout{Root: t.TempDir()}}
	id := func(handle string) plan.VolumeID { return plan.VolumeID{Driver: "d.test", Handle: handle} }
	record := func(dir, handle, more string) {
		put(t, filepath.Join(dir, recordFile), `{"driverName": "d.test", "volumeHandle": "`+handle+`"`+more+"}")
	}
	inline, claimed, device := Key{Pod: "p", Name: "inline"}, Key{Pod: "p", Name: "pv"}, Key{Pod: "gone", Name: "raw"}
	record(d.publication(inline), "i", `, "volumeLifecycleMode": "Ephemeral"`)
	record(d.publication(claimed), "used", `, "seLinuxMountContext": "l"`)
	put(t, filepath.Join(d.staging(id("used")), recordFile), "")
	record(d.staging(id("podless")), "podless", "")
	record(d.deviceData("raw"), "block", "")
	put(t, d.mapping(device).Bind, "")
	put(t, filepath.Join(d.publication(Key{Pod: "p", Name: "torn"}), recordFile), `{"driverNa`)
	put(t, filepath.Join(d.publication(Key{Pod: "p", Name: "wrong"}), recordFile), `{"driverName": "../..", "volumeHandle": "h"}`)
	put(t, filepath.Join(d.staging(id("unused")), recordFile), "")
	data := filepath.Join(d.staging(id("full")), stagingMountDir, "table")
	put(t, data, "rows")
	put(t, filepath.Join(d.deviceData("unrecorded"), recordFile), "")
	put(t, filepath.Join(d.deviceStaging("unrecorded"), "mount", "table"), "rows")

	found, err := d.scan(slog.New(slog.DiscardHandler))
	if diff := cmp.Diff([]plan.Found{
		{Request: plan.Request{Key: inline, Volume: id("i"), Inline: true}},
		{Request: plan.Request{Key: claimed, Volume: id("used"), Staging: plan.Staging{Label: "l"}}},
		{Dir: id("full").StagingDir()},
		{Request: plan.Request{Volume: id("podless")}},
		{Request: plan.Request{Volume: id("block"), Staging: plan.Staging{Device: "raw"}}},
		{Request: plan.Request{Key: device, Volume: id("block"), Staging: plan.Staging{Device: "raw"}}, Orphaned: true},
		{Request: plan.Request{Staging: plan.Staging{Device: "unrecorded"}}},
	}, found); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
	for path, stays := range map[string]bool{d.staging(id("unused")): false, d.staging(id("used")): true, data: true} {
		if _, err := os.Stat(path); (err == nil) != stays {
			t.Errorf("%s should stay: %v; got %v", path, stays, err)
		}
	}
}
