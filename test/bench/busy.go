package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/test/cluster"
)

// busyScript serves HTTP, and each second computes for some milliseconds and logs a line.
const busyScript = `trap 'exit 0' TERM; echo ok >/tmp/index.html; httpd -p 8080 -h /tmp
while :; do i=0; while [ $i -lt 1000 ]; do i=$((i+1)); done; echo "counted to $i"; sleep 1; done`

// scrapes are those of Prometheus as kube-prometheus sets it up, and last that of metrics-server.
var scrapes = []struct {
	path   string
	period time.Duration
}{
	{"/metrics", 30 * time.Second},
	{"/metrics/cadvisor", 30 * time.Second},
	{"/metrics/probes", 30 * time.Second},
	{"/metrics/resource", 15 * time.Second},
}

// busy measures the agent on a full node that works, is probed and is scraped.
func (r *run) busy() {
	pods := r.idlePods()
	for _, pod := range pods {
		c := cluster.Container("main", busyScript, "cpu=2m:500m memory=16Mi:64Mi")
		c.ReadinessProbe = &v1.Probe{ProbeHandler: v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{Path: "/", Port: intstr.FromInt(8080)}}}
		c.LivenessProbe = c.ReadinessProbe
		pod.Spec.Containers[0] = c
	}
	r.timeUntil(len(pods), ready, each(pods, func(pod *v1.Pod) { r.Create(pod) }))

	client := &http.Client{Transport: &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{
		RootCAs: r.CA.Pool(), Certificates: []tls.Certificate{r.CA.Issue("prometheus", "system:masters").TLS()}, MinVersion: tls.VersionTLS12,
	}}}
	defer client.CloseIdleConnections()
	ctx, stop := context.WithCancel(r.Ctx)
	var scrapers sync.WaitGroup
	for i, s := range scrapes {
		scrapers.Go(func() {
			for next := time.Now().Add(time.Duration(i) * time.Second); backoff.Sleep(ctx, time.Until(next)); next = next.Add(s.period) {
				r.Must(r.scrape(client, s.path))
			}
		})
	}
	time.Sleep(10 * time.Second) // the first scrapes open the connection and fill caches
	r.figures.add(busyCPU, r.millicores(r.AgentPID())[0])
	resident, _ := memoryMiB(r.Env, r.AgentPID())
	r.figures.add(busyMemory, resident)
	r.keepProfile("busy.cpu", "cpu", 30, nil)
	stop()
	scrapers.Wait()
	r.deleteAll()
}

// scrape takes the answer compressed, as the scrapers do.
func (r *run) scrape(client *http.Client, path string) error {
	request, err := http.NewRequestWithContext(r.Ctx, http.MethodGet, "https://"+net.JoinHostPort(r.NodeIP, "10250")+path, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if size, err := io.Copy(io.Discard, response.Body); err != nil {
		return err
	} else if response.StatusCode != http.StatusOK || size == 0 {
		return fmt.Errorf("scrape %s: %s, with %d bytes", path, response.Status, size)
	}
	return nil
}
