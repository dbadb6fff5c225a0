package admin_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/test/cluster"
)

const (
	shipped      = "../../../metrics/"
	plainMetrics = "http://127.0.0.1:9257/metrics"
	prometheus   = "127.0.0.1:9090"
)

func fetch(ctx context.Context, address string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(resp.Body)
	return body, errors.Join(err, resp.Body.Close())
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	for _, args := range [][]string{{"check", "rules", shipped + "alerts.yaml"}, {"test", "rules", shipped + "alerts_test.yaml"}} {
		if out, err := exec.CommandContext(o.Ctx, "promtool", args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args, err, out)
		}
	}
}

// shippedQueries are the dashboard's, and the alerts' both whole and without their
// thresholds. Only a whole alert may come back empty.
func (o operator) shippedQueries() (mayBeEmpty map[string]bool) {
	var dashboard struct {
		Panels     []struct{ Targets []struct{ Expr string } }
		Templating struct{ List []struct{ Query string } }
	}
	var alerts struct {
		Groups []struct{ Rules []struct{ Expr string } }
	}
	text, err := os.ReadFile(shipped + "dashboard.json")
	o.Must(errors.Join(err, json.Unmarshal(text, &dashboard)))
	text, err = os.ReadFile(shipped + "alerts.yaml")
	o.Must(errors.Join(err, yaml.Unmarshal(text, &alerts)))

	mayBeEmpty = map[string]bool{}
	fill := strings.NewReplacer("$__rate_interval", "1m", "$node", ".*", "$namespace", ".*", "$pod", ".*").Replace
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			mayBeEmpty[fill(target.Expr)] = false
		}
	}
	for _, variable := range dashboard.Templating.List {
		if parts := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(variable.Query); parts != nil {
			mayBeEmpty[fmt.Sprintf(`label_replace(%s, "x", "", "%s", ".+")`, fill(parts[1]), parts[2])] = false
		}
	}
	for _, rule := range alerts.Groups[0].Rules {
		mayBeEmpty[rule.Expr] = true
		mayBeEmpty[regexp.MustCompile(` (>|==) \d+$`).ReplaceAllString(rule.Expr, "")] = false
	}
	return mayBeEmpty
}

func TestTheDefaultListenerNamesNoPod(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	pod := o.idle("confidential", "cpu=10m:100m")
	o.WaitResizePending(o.resize(pod, "cpu=1000:1000"), v1.PodReasonInfeasible)
	if authenticated := o.Kubectl("get", "--raw", "/api/v1/nodes/"+cluster.NodeName+"/proxy/metrics"); !strings.Contains(authenticated, `pod="confidential"`) {
		t.Error("the node's HTTPS API has no series of the pod")
	}
	plain, err := fetch(o.Ctx, plainMetrics)
	o.Must(err)
	if named := regexp.MustCompile(`.*(confidential|` + o.Namespace + `).*`).Find(plain); named != nil {
		t.Errorf("any local process can read %s", named)
	}
	if !strings.Contains(string(plain), `resizelet_node_cpu_cores{room="held"}`) {
		t.Errorf("the node's own series are missing:\n%s", plain)
	}
}

func TestPrometheusEvaluatesEveryQuery(t *testing.T) {
	o := newOperator(t)
	o.RestartAgent(cluster.Settings{Flags: []string{"--metrics-address=127.0.0.1:9257"}})
	config := o.WriteFile("prometheus.yaml", []byte(`
global: {scrape_interval: 1s}
scrape_configs: [{job_name: resizelet, static_configs: [{targets: ["127.0.0.1:9257"]}]}]`))
	server := exec.Command("prometheus", "--config.file", config, "--storage.tsdb.path", o.TempDir(), "--web.listen-address", prometheus)
	o.Must(server.Start())
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })

	busy := o.Run(cluster.Pod("busy", cluster.Container("main", "while :; do :; done", "cpu=10m:20m memory=16Mi:64Mi")))
	busy = o.WaitSettled(o.resize(busy, "cpu=:30m"))
	o.WaitResizePending(o.resize(busy, "cpu=1000:1000"), v1.PodReasonInfeasible)
	o.resize(o.inMemory("held"), "memory=:32Mi")
	unsupported := cluster.Pod("unsupported", cluster.Container("main", cluster.Idle, ""))
	unsupported.Spec.Volumes = []v1.Volume{{Name: "data", VolumeSource: v1.VolumeSource{FlexVolume: &v1.FlexVolumeSource{Driver: "disk.test"}}}}
	unsupported.Spec.Containers[0].VolumeMounts = []v1.VolumeMount{{Name: "data", MountPath: "/data"}}
	o.Create(unsupported)

	autosized := cluster.Pod("autosized", cluster.Container("main", "while :; do :; done", "cpu=0:20m memory=0:64Mi"))
	autosized.Annotations = map[string]string{ // it is throttled at its ceiling, and below its minimum
		"resizelet.io/autosize-window": "10s",
		"resizelet.io/autosizer":       `{"mode": "Auto", "containers": {"main": {"cpu": {"max": 20}, "memory": {"min": 100000000, "max": 100000000}}}}`,
	}
	o.Create(autosized)

	queries := o.shippedQueries()
	if len(queries) < 30 {
		t.Fatalf("only %d queries were found", len(queries))
	}
	for query, value := range map[string]string{
		`resizelet_container_cpu_cores{pod="busy", requirement="limits", size="desired"}`:      "1000",
		`resizelet_container_cpu_cores{pod="busy", requirement="limits", size="actuated"}`:     "0.03",
		`resizelet_container_memory_bytes{pod="held", requirement="limits", size="allocated"}`: "32 * 2^20",
		`resizelet_container_memory_bytes{pod="held", requirement="limits", size="actuated"}`:  "128 * 2^20",
		`resizelet_node_cpu_cores{room="held"}`:                                                "0.01",
		`resizelet_held_shrinks`:                                                               "1",
	} {
		queries[query+" == "+value] = false
	}
	for query, mayBeEmpty := range queries {
		o.Eventually(query, func() error {
			var answer struct {
				Status string
				Data   struct{ Result []json.RawMessage }
			}
			body, err := fetch(o.Ctx, "http://"+prometheus+"/api/v1/query?query="+url.QueryEscape(query))
			if err == nil && (json.Unmarshal(body, &answer) != nil || answer.Status != "success" || len(answer.Data.Result) == 0 && !mayBeEmpty) {
				err = fmt.Errorf("the answer is %s", body)
			}
			return err
		})
	}
}
