package downscale_test

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/test/cluster"
)

// slowFlags keeps a busy machine from deciding a test. The hit rate is measured without it.
var slowFlags = []string{"--downscale-deadline=20s", "--downscale-settle=1s", "--downscale-mark-lifetime=1m"}

// install applies the shipped manifests, and returns the webhook's pods once they are ready.
func install(t *testing.T, e *cluster.Env) []v1.Pod {
	e.ImportWebhookImage()
	const namespace = "resizelet-system"
	core, credential := e.Admin.CoreV1(), e.CA.Issue("resizelet-downscale")
	e.ApplyDownscale("Role", "RoleBinding")
	_, err := core.Secrets(namespace).Create(e.Ctx, &v1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "resizelet-downscale-tls"},
		Data:       map[string][]byte{v1.TLSCertKey: credential.Cert, v1.TLSPrivateKeyKey: credential.Key},
	}, metav1.CreateOptions{})
	e.Must(err)
	e.ApplyDownscale("Service", "PodDisruptionBudget")
	var d appsv1.Deployment
	e.Must(yaml.UnmarshalStrict([]byte(e.DownscaleManifests("Deployment")), &d))
	if c := &d.Spec.Template.Spec.Containers[0]; os.Getenv("SCALE_DOWNS") == "" {
		c.Args = append(c.Args, slowFlags...)
	}
	_, err = e.Admin.AppsV1().Deployments(namespace).Create(e.Ctx, &d, metav1.CreateOptions{})
	e.Must(err)
	t.Cleanup(func() {
		if t.Failed() {
			state, _ := e.TryKubectl("get", "--namespace="+namespace, "pods,events")
			log, _ := e.TryKubectl("logs", "--namespace="+namespace, "--selector=app.kubernetes.io/name=resizelet-downscale", "--tail=30")
			t.Logf("the webhook:\n%s\n%s", state, log)
		}
		// Their sweeps would do the work that later tests expect of others.
		e.Kubectl("delete", "--namespace="+namespace, "deployment/resizelet-downscale", "--cascade=foreground")
	})
	e.Kubectl("rollout", "status", "--namespace="+namespace, "deployment/resizelet-downscale", "--timeout="+cluster.Patience().String())
	pods, err := core.Pods(namespace).List(e.Ctx, metav1.ListOptions{})
	e.Must(err)
	return pods.Items
}

// balance stands in for the webhook's Service, and returns its URL.
func balance(t *testing.T, e *cluster.Env, replicas []v1.Pod) string {
	var turn atomic.Int32
	front := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: e.CA.Pool(), ServerName: "127.0.0.1"}},
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "https", Host: net.JoinHostPort(replicas[int(turn.Add(1))%len(replicas)].Status.PodIP, "9443")})
		},
	})
	front.TLS = &tls.Config{Certificates: []tls.Certificate{e.CA.Issue("service").TLS()}}
	front.StartTLS()
	t.Cleanup(front.Close)
	return front.URL
}
