package csi_test

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
)

// The other tests are worth only as much as the driver is right.
func TestLongTheDriverPassesCSISanity(t *testing.T) {
	cluster.Long(t)
	t.Parallel()
	for _, test := range []struct {
		access string
		flags  []string
	}{{"mount", nil}, {"block", []string{"--health-call"}}} {
		e := cluster.New(t)
		driver := loopcsi.Deploy(e, loopcsi.Options{Flags: test.flags})
		dir := filepath.Dir(driver.Socket())
		out, err := exec.CommandContext(e.Ctx, "csi-sanity", "--ginkgo.no-color", "--csi.endpoint="+driver.Socket(), "--csi.testvolumeaccesstype="+test.access,
			"--csi.mountdir="+dir+"/mount", "--csi.stagingdir="+dir+"/staging").CombinedOutput()
		verdict := regexp.MustCompile(`SUCCESS! -- [1-9].*`).Find(out)
		if err != nil || verdict == nil {
			t.Fatalf("csi-sanity for %s volumes: %v\n%s", test.access, err, out)
		}
		t.Logf("%s: %s", test.access, verdict)
	}
}
