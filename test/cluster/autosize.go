package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"sync"
	"syscall"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AutosizeUser is the identity of the Autosizer's controller.
const AutosizeUser = "system:serviceaccount:resizelet-system:resizelet-autosize"

// autosizer is what the tests of a package share of the controller.
var autosizer struct {
	install sync.Once
	mu      sync.Mutex
	shared  *Webhook
}

// InstallAutosizer creates the shipped CRD and RBAC, once. It needs Options.Webhook.
func (e *Env) InstallAutosizer() {
	e.t.Helper()
	autosizer.install.Do(func() {
		const crd = manifestDir + "/autosizer-crd.yaml"
		e.Kubectl("apply", "--validate=strict", "--filename="+crd)
		e.ApplyManifests("autosize.yaml", "Role", "RoleBinding")
		e.Kubectl("wait", "--for=condition=Established", "--timeout="+Patience().String(), "--filename="+crd)
	})
}

// UseAutosizer returns the controller that parallel tests share, and starts it if need
// be. Call it after t.Parallel.
func (e *Env) UseAutosizer() *Webhook {
	e.t.Helper()
	autosizer.mu.Lock()
	defer autosizer.mu.Unlock()
	if autosizer.shared == nil {
		lasting := *e
		lasting.t = withoutCleanup{e.t}
		autosizer.shared = lasting.startAutosizer(e.Kubeconfig(AutosizeUser))
	}
	w := *autosizer.shared
	w.e = e
	return &w
}

type withoutCleanup struct{ T }

func (withoutCleanup) Cleanup(func()) {}

// StartAutosizer starts a replica that lasts until the test ends, in place of the shared
// controller. It is not for parallel tests. Only the first replica leads.
func (e *Env) StartAutosizer(flags ...string) *Webhook {
	e.t.Helper()
	e.stopSharedAutosizer()
	return e.startAutosizer(e.Kubeconfig(AutosizeUser), flags...)
}

// StartAutosizerBehind is StartAutosizer with a proxy before the apiserver, as ProxyAPI has it.
func (e *Env) StartAutosizerBehind(wrap func(next *httputil.ReverseProxy) http.Handler, flags ...string) *Webhook {
	e.t.Helper()
	e.stopSharedAutosizer()
	server := httptest.NewServer(wrap(proxyAs(e.Kubeconfig(AutosizeUser))))
	e.t.Cleanup(server.Close) // after the replica has stopped
	return e.startAutosizer(e.kubeconfigOf(server), flags...)
}

func (e *Env) stopSharedAutosizer() {
	autosizer.mu.Lock()
	defer autosizer.mu.Unlock()
	if autosizer.shared != nil {
		e.Must(autosizer.shared.daemon.stop(e.waitContext(), syscall.SIGTERM))
		autosizer.shared = nil
	}
}

func (e *Env) startAutosizer(kubeconfig string, flags ...string) *Webhook {
	e.t.Helper()
	e.InstallAutosizer()
	w := e.StartWebhook(append([]string{"--serve=autosize", "--kubeconfig=" + kubeconfig}, flags...)...)
	// A replica that was killed would keep the next test's from leading for a while.
	e.t.Cleanup(func() { w.Stop(syscall.SIGTERM) })
	return w
}

// Autosize creates or updates an Autosizer, whose spec is a YAML mapping in braces.
func (e *Env) Autosize(name, spec string) {
	e.t.Helper()
	e.Apply(fmt.Sprintf("apiVersion: resizelet.io/v1alpha1\nkind: Autosizer\nmetadata: {name: %s}\nspec: %s", name, spec))
}

// RegisterAutosizer has the apiserver send the new pods of the test's namespace to a
// replica, by the shipped configuration. It returns once that is in force.
func (e *Env) RegisterAutosizer(w *Webhook) {
	e.t.Helper()
	e.RegisterMutating("autosize.yaml", w.URL, e.Namespace)
	const name = "canary"
	e.Autosize(name, `{selector: {matchLabels: {canary: "yes"}}, containers: [{name: "*", maxAllowed: {cpu: 1}}]}`)
	canary := Pod(name, Container("main", Idle, "cpu=10m"))
	canary.Labels = map[string]string{name: "yes"}
	e.Eventually("the webhook's configuration to count", func() error {
		pod, err := e.Pods.Create(e.waitContext(), canary, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil && len(pod.Annotations) == 0 {
			return errors.New("the canary is not annotated")
		}
		return err
	})
	e.Kubectl("delete", "autosizer", name)
}
