package recipes_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/test/cluster"
)

// startProxy runs kube-proxy in the cluster's network namespace, until the test ends. It
// sets nothing that the host shares, and leaves the apiserver's address alone.
func startProxy(t *testing.T, e *cluster.Env) {
	e.Kubectl("label", "--overwrite", "--namespace=default", "service/kubernetes", "service.kubernetes.io/service-proxy-name=none")
	proxy := exec.Command("kube-proxy", "--kubeconfig="+cluster.AdminKubeconfig, "--hostname-override="+cluster.NodeName, "--proxy-mode=iptables",
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0",
		"--iptables-localhost-nodeports=false", "--oom-score-adj=0", "--healthz-bind-address=127.0.0.1:10256")
	var output strings.Builder
	proxy.Stderr = &output
	e.Must(proxy.Start())
	t.Cleanup(func() {
		_ = proxy.Process.Kill()
		if _ = proxy.Wait(); t.Failed() {
			t.Logf("kube-proxy's log:\n%s", &output)
		}
	})
}

// load counts the requests of several clients.
type load struct {
	mu       sync.Mutex
	sent     int
	failures []error
}

func (l *load) run(ctx context.Context, client *http.Client, url string) {
	for backoff.Sleep(ctx, 5*time.Millisecond) {
		_, err := get(client, url)
		l.mu.Lock()
		if l.sent++; err != nil {
			l.failures = append(l.failures, err)
		}
		l.mu.Unlock()
	}
}

// With AGENT=kubelet this fails, and says by how much.
func TestLongARestartDropsNoRequest(t *testing.T) {
	cluster.Long(t)
	e := cluster.New(t)
	startProxy(t, e)
	e.Apply(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 8080}]}}`)
	address := strings.TrimSpace(e.Kubectl("get", "service/web", "-o=jsonpath={.spec.clusterIP}"))
	// The cluster has no default route, and a packet needs one before it meets kube-proxy's rules.
	e.Must(exec.Command("busybox", "ip", "route", "add", address, "dev", "lo").Run())
	var pods []*v1.Pod
	for i := range 2 {
		pod := cluster.Pod(fmt.Sprint("web", i), v1.Container{
			Name: "main", Image: golang.Name, Resources: cluster.Resources("cpu=100m: memory=64Mi:256Mi"),
			Env:            []v1.EnvVar{{Name: "GOMEMLIMIT", Value: "64MiB"}},
			ResizePolicy:   []v1.ContainerResizePolicy{{ResourceName: v1.ResourceMemory, RestartPolicy: v1.RestartContainer}},
			ReadinessProbe: &v1.Probe{ProbeHandler: listens(8080), PeriodSeconds: 1, TimeoutSeconds: 30},
		})
		pod.Labels = map[string]string{"app": "web"}
		pods = append(pods, e.Run(pod))
	}
	inService := func(pod *v1.Pod) {
		e.Eventually("kube-proxy to send requests to "+pod.Name, func() error {
			rules, err := exec.Command("iptables-save", "-t", "nat").Output()
			if err == nil && !strings.Contains(string(rules), "-> "+pod.Status.PodIP+":8080") {
				err = fmt.Errorf("the rules are:\n%s", rules)
			}
			return err
		})
	}
	inService(pods[0])
	inService(pods[1])

	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(e.NodeIP)}}
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: dialer.DialContext}, Timeout: 30 * time.Second}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var l load
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() { l.run(ctx, client, "http://"+address+":8080/limit") })
	}
	for i := range 6 {
		pod := e.Resize(pods[i%2], cluster.Sizes{"main": fmt.Sprintf("memory=:%dMi", 300+i)})
		inService(e.Wait(pod, "to run again", func(p *v1.Pod) bool {
			return cluster.Status(p, "main").RestartCount == int32(i/2+1) && cluster.Condition(p, v1.PodReady).Status == v1.ConditionTrue
		}))
	}
	stop()
	clients.Wait()
	t.Logf("%d of %d requests failed", len(l.failures), l.sent)
	if len(l.failures) > 0 || l.sent < 100 {
		t.Errorf("want a load and no failure; the first are %v", l.failures[:min(len(l.failures), 3)])
	}
}
