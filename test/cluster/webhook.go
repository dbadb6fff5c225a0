package cluster

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/resizelet/resizelet/test/cluster/tools"
)

// WebhookPath is resizelet-webhook, which Options.Webhook builds.
const WebhookPath = binDir + "/resizelet-webhook"

var webhooks atomic.Int32

// ImportWebhookImage makes the image that the manifests name, sooner than deploy/image.sh.
func (e *Env) ImportWebhookImage() {
	e.t.Helper()
	program, err := os.ReadFile(WebhookPath)
	e.Must(err)
	e.ImportImage(Image{
		Name: "localhost/resizelet-webhook:dev", Files: map[string][]byte{"/resizelet-webhook": program},
		Config: ImageConfig{Entrypoint: []string{"/resizelet-webhook"}, User: "65532:65532"},
	})
}

// Webhook is one replica of resizelet-webhook, on loopback. Cluster.CA signs its certificate.
type Webhook struct {
	// URL has no path.
	URL               string
	CertFile, KeyFile string
	// Client trusts the replica, and has no certificate of its own.
	Client *http.Client

	e      *Env
	daemon *daemon
}

// LaunchWebhook starts a replica that lasts until the test ends, and waits until
// it listens. The flags must include --kubeconfig.
func (e *Env) LaunchWebhook(flags ...string) *Webhook {
	e.t.Helper()
	n := webhooks.Add(1)
	address := fmt.Sprintf("127.0.0.1:%d", 9442+n) // the network namespace is the cluster's own
	credential := e.CA.Issue("resizelet-webhook")
	w := &Webhook{
		URL: "https://" + address, CertFile: e.WriteFile("tls.crt", credential.Cert), KeyFile: e.WriteFile("tls.key", credential.Key),
		Client: &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: e.CA.Pool()}, ForceAttemptHTTP2: true}}, e: e,
	}
	var err error
	w.daemon, err = launch(fmt.Sprintf("webhook-%d", n), nil, WebhookPath,
		append([]string{"--listen=" + address, "--tls-cert-file=" + w.CertFile, "--tls-private-key-file=" + w.KeyFile}, flags...)...)
	e.Must(err)
	e.t.Cleanup(func() {
		w.Stop(syscall.SIGKILL)
		if e.t.Failed() {
			e.t.Logf("log of the webhook at %s:\n%s", address, tools.Tail(w.daemon.log(), 40))
		}
	})
	w.await("/healthz")
	return w
}

// StartWebhook is LaunchWebhook, and then waits until the replica is ready.
func (e *Env) StartWebhook(flags ...string) *Webhook {
	e.t.Helper()
	w := e.LaunchWebhook(flags...)
	w.await("/readyz")
	return w
}

func (w *Webhook) await(path string) {
	w.e.t.Helper()
	w.e.Must(w.daemon.await(w.e.waitContext(), func(context.Context) error {
		_, err := w.Get(path)
		return err
	}))
}

// Get returns the body at a path, and an error unless the status is 200.
func (w *Webhook) Get(path string) (string, error) {
	request, err := http.NewRequestWithContext(w.e.waitContext(), http.MethodGet, w.URL+path, nil)
	if err != nil {
		return "", err
	}
	response, err := w.Client.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("get %s: %s: %s", path, response.Status, strings.TrimSpace(string(body)))
	}
	return string(body), err
}

// Metric is the value of a series such as `name{a="x",b="y"}`, or 0 if it is absent.
func (w *Webhook) Metric(series string) float64 {
	w.e.t.Helper()
	text, err := w.Get("/metrics")
	w.e.Must(err)
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (\S+)$`).FindStringSubmatch(text)
	if match == nil {
		return 0
	}
	value, err := strconv.ParseFloat(match[1], 64)
	w.e.Must(err)
	return value
}

// Log is what the replica has printed.
func (w *Webhook) Log() string { return string(w.daemon.log()) }

// PID is the replica's process ID.
func (w *Webhook) PID() int { return w.daemon.cmd.Process.Pid }

// Stop sends SIGTERM or SIGKILL and returns the exit status.
func (w *Webhook) Stop(signal syscall.Signal) int {
	w.e.t.Helper()
	w.e.Must(w.daemon.stop(w.e.waitContext(), signal))
	return w.daemon.cmd.ProcessState.ExitCode()
}
