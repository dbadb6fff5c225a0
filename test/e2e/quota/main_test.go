// Package quota_test proves the quota webhook behind the real apiserver, with the
// RBAC and the webhook configuration that deploy/ ships, and the ways to install all webhooks.
package quota_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/test/cluster"
)

const (
	deploy = "../../../cmd/resizelet-webhook/deploy/"
	system = "resizelet-system"
	name   = "resizelet-quota"
	path   = "/validate--v1-pod-resize"
	// emptyNode has no agent, so its pods cost nothing and are charged their spec.
	emptyNode = "empty"
)

func TestMain(m *testing.M) {
	// With the flag, the apiserver itself resolves a Service to its ready pods, and needs no kube-proxy.
	cluster.Main(m, cluster.Options{Webhook: true, Programs: []string{"helm"}, APIServerFlags: []string{"--enable-aggregator-routing"}})
}

// shipped returns the documents of deploy/quota.yaml that are of some kinds.
func shipped(e *cluster.Env, kinds ...string) string {
	text, err := os.ReadFile(deploy + "quota.yaml")
	e.Must(err)
	var kept []string
	for document := range strings.SplitSeq(string(text), "\n---\n") {
		for _, kind := range kinds {
			if strings.Contains(document, "\nkind: "+kind+"\n") {
				kept = append(kept, document)
			}
		}
	}
	return strings.Join(kept, "\n---\n")
}

func installCRDs(e *cluster.Env) {
	e.Kubectl("apply", "-f", "testdata/crds.yaml")
	e.Kubectl("wait", "--for=condition=Established", "--timeout="+cluster.Patience().String(), "-f", "testdata/crds.yaml")
}

func installRBAC(e *cluster.Env) {
	e.ApplyManifests("quota.yaml", "Role", "RoleBinding", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")
}

var installed sync.Once

// fixture is a namespace whose resizes go to replicas of its own.
type fixture struct {
	*cluster.Env
	t        *testing.T
	replicas []*cluster.Webhook
	// only is the replica that gets every review. If it is nil they take turns.
	only atomic.Pointer[cluster.Webhook]
	// reviews counts the apiserver's calls. One patch takes two if the apiserver's cache had an older pod.
	reviews atomic.Int64
}

func newFixture(t *testing.T) *fixture {
	e := cluster.New(t)
	installed.Do(func() {
		installRBAC(e)
		e.Apply("{apiVersion: v1, kind: Node, metadata: {name: " + emptyNode + "}}")
		installCRDs(e)
	})
	t.Cleanup(func() {
		e.Must(e.Pods.DeleteCollection(e.Ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{FieldSelector: "spec.nodeName!=" + cluster.NodeName}))
	})
	return &fixture{Env: e, t: t}
}

// start is a fixture with two replicas.
func start(t *testing.T, flags ...string) *fixture {
	f := newFixture(t)
	flags = append(flags, "--kubeconfig="+f.serviceAccount())
	f.register(f.StartWebhook(flags...), f.StartWebhook(flags...))
	return f
}

// serviceAccount returns the path of a kubeconfig with the shipped rights.
func (f *fixture) serviceAccount() string {
	token, err := f.Admin.CoreV1().ServiceAccounts(system).CreateToken(f.Ctx, name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	f.Must(err)
	config, err := clientcmd.LoadFromFile(cluster.AdminKubeconfig)
	f.Must(err)
	config.AuthInfos["test"] = &clientcmdapi.AuthInfo{Token: token.Status.Token}
	text, err := clientcmd.Write(*config)
	f.Must(err)
	return f.WriteFile("kubeconfig", text)
}

// register has the apiserver call the replicas. A Service would leave it on one
// connection, so a proxy spreads the reviews, as several apiservers would.
func (f *fixture) register(replicas ...*cluster.Webhook) {
	f.replicas = replicas
	before := f.reviews.Load()
	front := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Transport: replicas[0].Client.Transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			replica := replicas[int(f.reviews.Add(1))%len(replicas)]
			if only := f.only.Load(); only != nil {
				replica = only
			}
			r.SetURL(&url.URL{Scheme: "https", Host: strings.TrimPrefix(replica.URL, "https://")})
		},
	})
	front.TLS = &tls.Config{Certificates: []tls.Certificate{f.CA.Issue("front").TLS()}}
	front.StartTLS()
	f.t.Cleanup(front.Close)

	var config admissionregistrationv1.ValidatingWebhookConfiguration
	f.Must(yaml.UnmarshalStrict([]byte(shipped(f.Env, "ValidatingWebhookConfiguration")), &config))
	config.Name = f.Namespace
	hook := &config.Webhooks[0]
	hook.ClientConfig = admissionregistrationv1.WebhookClientConfig{URL: new(front.URL + *hook.ClientConfig.Service.Path), CABundle: f.CA.Cert}
	hook.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{v1.LabelMetadataName: f.Namespace}}
	configs := f.Admin.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	_, err := configs.Create(f.Ctx, &config, metav1.CreateOptions{})
	f.Must(err)
	f.t.Cleanup(func() { f.Must(configs.Delete(f.Ctx, config.Name, metav1.DeleteOptions{})) })

	probe := f.pod("probe", "", "cpu=2m:")
	f.Eventually("the apiserver to call the webhook", func() error {
		if f.Must(f.try(probe, "cpu=1m:", dryRun).err); f.reviews.Load() == before {
			return errors.New("no call has come")
		}
		return nil
	})
}

// reviewsSince is how many reviews have come since there were so many.
func (f *fixture) reviewsSince(before int64) float64 { return float64(f.reviews.Load() - before) }

// total adds up a series over the replicas.
func (f *fixture) total(series string) (sum float64) {
	for _, replica := range f.replicas {
		sum += replica.Metric(series)
	}
	return sum
}

// waitMetric waits until every replica shows a value.
func (f *fixture) waitMetric(series string, want float64) {
	f.t.Helper()
	for _, replica := range f.replicas {
		f.waitMetricOf(replica, series, want)
	}
}

func (f *fixture) waitMetricOf(replica *cluster.Webhook, series string, want float64) {
	f.t.Helper()
	f.Eventually(fmt.Sprintf("%s to be %g", series, want), func() error {
		if got := replica.Metric(series); got != want {
			return fmt.Errorf("the value is %g", got)
		}
		return nil
	})
}

// cores is the series of a queue's usage of cpu.
func (f *fixture) cores(queue string) string {
	return fmt.Sprintf(`resizelet_quota_queue_usage{bound="limit",queue=%q,resource="cpu"}`, f.named(queue))
}
