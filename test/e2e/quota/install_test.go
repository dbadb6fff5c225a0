package quota_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/resizelet/resizelet/test/cluster"
)

func (f *fixture) command(program string, args ...string) {
	f.t.Helper()
	if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		f.t.Fatalf("%s: %v\n%s", program, err, out)
	}
}

// It follows docs/quota.md. The webhook then sees every namespace, so it is not parallel.
func TestInstallFromImageAndManifests(t *testing.T) {
	f := newFixture(t)
	archive := filepath.Join(f.TempDir(), "image.tar")
	f.command(deploy+"image.sh", "localhost/resizelet-webhook:dev", archive)
	f.Ctr("images", "import", archive)
	f.command("kubectl", "apply", "--warnings-as-errors", "-f", deploy+"namespace.yaml", "-f", deploy+"quota.yaml")
	t.Cleanup(func() {
		f.command("kubectl", "delete", "--namespace="+system, "validatingwebhookconfiguration/"+name, "deployment/"+name)
	})
	f.command(deploy+"certificate.sh", name)
	f.command("kubectl", "rollout", "status", "--namespace="+system, "--timeout="+cluster.Patience().String(), "deployment/"+name)

	pods, err := f.Admin.CoreV1().Pods(system).List(f.Ctx, metav1.ListOptions{})
	f.Must(err)
	if len(pods.Items) != 2 {
		t.Fatalf("there are %d replicas, want 2", len(pods.Items))
	}
	service, err := f.Admin.CoreV1().Services(system).Get(f.Ctx, name, metav1.GetOptions{})
	f.Must(err)
	replica := net.JoinHostPort(pods.Items[0].Status.PodIP, "9443")
	f.forward(service.Spec.ClusterIP, replica)

	f.team(2000)
	pod := f.pod("pod", "team", "cpu=1:")
	f.Eventually("the webhook to refuse", func() error {
		if !apierrors.IsForbidden(f.try(pod, "cpu=3:", dryRun).err) {
			return errors.New("nothing was refused")
		}
		return nil
	})
	f.passes(pod, "cpu=2:")

	f.command(deploy+"certificate.sh", name)
	secret, err := f.Admin.CoreV1().Secrets(system).Get(f.Ctx, name+"-tls", metav1.GetOptions{})
	f.Must(err)
	renewed := x509.NewCertPool()
	renewed.AppendCertsFromPEM(secret.Data[v1.TLSCertKey])
	f.Eventually("the renewed certificate to be served", func() error {
		f.refused(pod, "cpu=3:", "limit of 2")
		connection, err := tls.Dial("tcp", replica, &tls.Config{RootCAs: renewed, ServerName: name + "." + system + ".svc"})
		if err != nil {
			return err
		}
		return connection.Close()
	})
}

// forward stands in for kube-proxy, within the cluster's network namespace.
func (f *fixture) forward(clusterIP, to string) {
	f.command("busybox", "ip", "addr", "add", clusterIP+"/32", "dev", "lo")
	f.t.Cleanup(func() { f.command("busybox", "ip", "addr", "del", clusterIP+"/32", "dev", "lo") })
	listener, err := net.Listen("tcp", net.JoinHostPort(clusterIP, "9443"))
	f.Must(err)
	f.t.Cleanup(func() { _ = listener.Close() })
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for {
			in, err := listener.Accept()
			if err != nil {
				return
			}
			out, err := net.Dial("tcp", to)
			if err != nil {
				_ = in.Close()
				continue
			}
			go pipe(in, out)
			go pipe(out, in)
		}
	}()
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
