//go:build metricsserver

// Building metrics-server takes five minutes of CPU time, hence the tag.

package nodeapi_test

import (
	"fmt"
	"log"
	"strings"
	"testing"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/tools"
)

// metricsServer is installed before TestMain leaves the network behind.
var metricsServer = func() string {
	cache, err := tools.Open()
	if err != nil {
		log.Fatal(err)
	}
	path, err := cache.Find("metrics-server")
	if err != nil {
		log.Fatal(err)
	}
	return path
}()

func TestKubectlTop(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	e.StartMetricsServer(metricsServer)
	hungry(e)

	top := func(kind, name string, plausible func(milliCPU, mebibytes int) bool) {
		e.Eventually("kubectl top "+kind, func() error {
			out, err := e.TryKubectl("top", kind, name, "--no-headers")
			if err != nil {
				return err
			}
			var milliCPU, mebibytes int
			for _, field := range strings.Fields(out) {
				if strings.HasSuffix(field, "m") {
					_, _ = fmt.Sscanf(field, "%dm", &milliCPU)
				} else if strings.HasSuffix(field, "Mi") {
					_, _ = fmt.Sscanf(field, "%dMi", &mebibytes)
				}
			}
			if !plausible(milliCPU, mebibytes) {
				return fmt.Errorf("kubectl printed %q", out)
			}
			t.Log(strings.TrimSpace(out))
			return nil
		})
	}
	top("pod", "hungry", func(milliCPU, mebibytes int) bool {
		return 30 <= milliCPU && milliCPU <= 110 && 20 <= mebibytes && mebibytes <= 40
	})
	top("node", cluster.NodeName, func(milliCPU, mebibytes int) bool { return milliCPU >= 30 && mebibytes >= 20 })
}
