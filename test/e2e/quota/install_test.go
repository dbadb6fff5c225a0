package quota_test

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/resizelet/resizelet/test/cluster"
)

const image = "localhost/resizelet-webhook:dev"

func (f *fixture) command(program string, args ...string) {
	f.t.Helper()
	if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		f.t.Fatalf("%s: %v\n%s", program, err, out)
	}
}

// It follows docs/cluster-install.md. The webhook then sees every namespace, so it is not parallel.
func TestInstallFromImageAndManifests(t *testing.T) {
	f := newFixture(t)
	archive := filepath.Join(f.TempDir(), "image.tar")
	f.command(deploy+"image.sh", image, archive)
	f.Ctr("images", "import", archive)
	f.onlyATLSSecretMayBeCreated()
	f.applyManifest(deploy + "quota.yaml")
	f.rolledOut(system, name)
	f.team(2000)
	pod := f.pod("pod", "team", "cpu=1:")
	f.becomesRefused(pod)
	f.passes(pod, "cpu=2:")
	first := f.stored(system)
	f.onlyCABundleMayChange()

	// The script replaces the certificate, and the webhook one that nears its end.
	stillTrusted := f.watchTrust(pod)
	f.command(deploy+"certificate.sh", name)
	if f.stored(system).Equal(first) {
		t.Error("certificate.sh has changed nothing")
	}
	f.allServe(f.stored(system))
	stillTrusted()
	old := f.plantOldCertificate()
	stillTrusted = f.watchTrust(pod)
	f.renewed(old)
	stillTrusted()

	f.Kubectl("patch", "validatingwebhookconfiguration", name, "--type=json", `--patch=[{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]`)
	f.allServe(f.stored(system))
	f.becomesRefused(pod)

	// What another issuer has stored is served, and left as it is.
	foreign, bundle := f.CA.Issue(name), f.bundle()
	f.storeCertificate(foreign)
	for _, replica := range f.replicaAddresses() {
		f.Eventually("another issuer's certificate to be served", func() error {
			return handshake(replica, &tls.Config{RootCAs: f.CA.Pool(), ServerName: "localhost"})
		})
	}
	if !bytes.Equal(f.bundle(), bundle) || !f.stored(system).Equal(foreign.TLS().Leaf) {
		t.Error("the webhook has written over another issuer")
	}

	series := f.Kubectl("get", "--raw", "/api/v1/namespaces/"+system+"/services/https:"+name+":9443/proxy/metrics")
	f.Kubectl("delete", "--namespace="+system, "deployment/"+name)
	f.Eventually("the apiserver to fail open", func() error { return f.try(pod, "cpu=3:", dryRun).err })
	f.alertsHaveTheirSeries(series + f.Kubectl("get", "--raw", "/metrics"))
}

// applyManifest installs the quota webhook until the test ends.
func (f *fixture) applyManifest(file string) {
	f.t.Helper()
	f.command("kubectl", "apply", "--warnings-as-errors", "-f", deploy+"namespace.yaml", "-f", file)
	f.t.Cleanup(func() {
		f.logWebhooks(system)
		f.Kubectl("delete", "--namespace="+system, "--ignore-not-found", "validatingwebhookconfiguration/"+name, "deployment/"+name, "secret/"+name+"-tls")
	})
}

func (f *fixture) logWebhooks(namespace string) {
	if f.t.Failed() {
		state, _ := f.TryKubectl("get", "--namespace="+namespace, "pods,events")
		log, _ := f.TryKubectl("logs", "--namespace="+namespace, "--selector=app.kubernetes.io/name", "--prefix", "--tail=20")
		f.t.Logf("the webhooks:\n%s\n%s", state, log)
	}
}

func (f *fixture) rolledOut(namespace, deployment string) {
	f.t.Helper()
	f.command("kubectl", "rollout", "status", "--namespace="+namespace, "--timeout="+cluster.Patience().String(), "deployment/"+deployment)
}

// becomesRefused waits until the apiserver reaches a webhook, for a pod under a limit of 2.
func (f *fixture) becomesRefused(pod *v1.Pod) {
	f.t.Helper()
	f.Eventually("the webhook to refuse", func() error {
		if !apierrors.IsForbidden(f.try(pod, "cpu=3:", dryRun).err) {
			return errors.New("nothing was refused")
		}
		return nil
	})
}

func (f *fixture) alertsHaveTheirSeries(served string) {
	rules, err := os.ReadFile("../../../metrics/alerts.yaml")
	f.Must(err)
	wanted := regexp.MustCompile(`\b(resizelet_webhook|resizelet_quota|apiserver)_\w+`).FindAllString(string(rules), -1)
	if len(wanted) == 0 {
		f.t.Error("no alert is about the webhooks")
	}
	for _, series := range append(wanted, `apiserver_admission_webhook_fail_open_count{name="quota.resizelet.io"`, `resizelet_webhook_ready{webhook="quota"} 1`) {
		if !strings.Contains(served, "\n"+series) {
			f.t.Errorf("an alert reads %s, which nothing serves", series)
		}
	}
}

// review sends a replica the review of a pod's growth to 2 cores, as the apiserver would.
func (f *fixture) review(client *http.Client, replica *cluster.Webhook, pod *v1.Pod) (int, *admissionv1.AdmissionResponse) {
	grown := pod.DeepCopy()
	grown.Spec.Containers[0].Resources = cluster.Resources("cpu=2:")
	body, err := json.Marshal(admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"},
		Request: &admissionv1.AdmissionRequest{
			UID: "review", Operation: admissionv1.Update, Resource: metav1.GroupVersionResource{Version: "v1", Resource: "pods"}, SubResource: "resize",
			OldObject: runtime.RawExtension{Object: pod}, Object: runtime.RawExtension{Object: grown},
		},
	})
	f.Must(err)
	response, err := client.Post(replica.URL+path, "application/json", bytes.NewReader(body))
	f.Must(err)
	defer func() { _ = response.Body.Close() }()
	var answer admissionv1.AdmissionReview
	if response.StatusCode == http.StatusOK {
		f.Must(json.NewDecoder(response.Body).Decode(&answer))
	}
	return response.StatusCode, answer.Response
}

func TestOnlyRealRequestsReserve(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	kubeconfig := "--kubeconfig=" + f.serviceAccount()
	open, guarded := f.StartWebhook(kubeconfig), f.StartWebhook(kubeconfig, "--client-ca-file="+cluster.CAFile, "--client-names=apiserver")
	f.register(open)
	f.team(3000)
	a, b := f.pod("a", "team", "cpu=1:"), f.pod("b", "team", "cpu=1:")

	for what, change := range map[string]func(*v1.Pod){
		"UID":        func(p *v1.Pod) { p.UID = "invented" },
		"name":       func(p *v1.Pod) { p.Name = "b" },
		"namespace":  func(p *v1.Pod) { p.Namespace = "default" },
		"group":      func(p *v1.Pod) { p.Annotations["pod-group-name"] = "other" },
		"generation": func(p *v1.Pod) { p.Generation++ },
		"size":       func(p *v1.Pod) { p.Spec.Containers[0].Resources = cluster.Resources("cpu=1m:") },
	} {
		wrong := a.DeepCopy()
		change(wrong)
		if _, answer := f.review(open.Client, open, wrong); answer.Allowed || !strings.Contains(answer.Result.Message, "does not match") {
			t.Errorf("a pod with the wrong %s got %v", what, answer)
		}
	}
	if status, _ := f.review(guarded.Client, guarded, a); status != http.StatusUnauthorized {
		t.Errorf("a client without a certificate got %d", status)
	}
	f.passes(b, "cpu=2:", dryRun)

	apiserver := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{
		RootCAs: f.CA.Pool(), Certificates: []tls.Certificate{f.CA.Issue("apiserver").TLS()},
	}}}
	if status, answer := f.review(apiserver, guarded, a); status != http.StatusOK || !answer.Allowed {
		t.Fatalf("the apiserver's certificate got %d, %v", status, answer)
	}
	f.refused(b, "cpu=2:", "1 of it for resizes under way")
}

func TestByHandWithoutManifests(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	namespace := "--namespace=" + f.named("own")
	confined := f.LaunchWebhook("--kubeconfig="+f.serviceAccount(), namespace)
	f.Eventually("the replica to say why it is not ready", func() error {
		if _, err := confined.Get("/readyz"); err == nil || !strings.Contains(err.Error(), "reservations cannot be written") {
			return errors.Join(errors.New("the reason is missing"), err)
		}
		return nil
	})
	f.register(f.StartWebhook("--kubeconfig="+cluster.AdminKubeconfig, "--serve=quota", namespace))
	f.team(2000)
	pod := f.pod("pod", "team", "cpu=1:")
	f.passes(pod, "cpu=2:")
	f.refused(pod, "cpu=3:", "limit of 2")
}
