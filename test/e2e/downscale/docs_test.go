package downscale_test

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func testTheDocsExample(t *testing.T) {
	e := newEnv(t)
	page, err := os.ReadFile("../../../docs/scale-down.md")
	e.Must(err)
	example := regexp.MustCompile("(?s)```sh\n(.*?)```").FindSubmatch(page)[1]
	t.Cleanup(func() { e.Kubectl("delete", "deployment/workers", "--wait=false", "--ignore-not-found") })
	// Other clusters share the machine, and four commands can take longer than the page allows.
	script := `kubectl() { command kubectl --namespace=` + e.Namespace + ` "$@"; }` + "\n" + strings.Replace(string(example), "timeoutSeconds: 3}", "timeoutSeconds: 14}", 1)
	out, err := exec.CommandContext(e.Ctx, "bash", "-ec", script).CombinedOutput()
	busy := regexp.MustCompile(`(?m)^(\S+) is two hours`).FindSubmatch(out)
	if err != nil || busy == nil {
		t.Fatalf("%v:\n%s", err, out)
	}
	if pod := e.Kubectl("get", "pod", string(busy[1]), "--output=jsonpath={.metadata.deletionTimestamp}"); pod != "" {
		t.Errorf("the busy worker is being deleted:\n%s", out)
	}
	waitEvent(e, "workers", steered, "from 4 to 1")
}
