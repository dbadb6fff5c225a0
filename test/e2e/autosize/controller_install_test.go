package autosize_test

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"os/exec"
	"path/filepath"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/test/cluster"
)

// It follows docs/cluster-install.md. The replicas see every namespace, so it is not parallel.
func TestLongControllerInstallsFromItsManifests(t *testing.T) {
	cluster.Long(t)
	const deploy, name, system = "../../../cmd/resizelet-webhook/deploy/", "resizelet-autosize", "resizelet-system"
	f := newFixture(t)
	command := func(args ...string) {
		t.Helper()
		if out, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", args, err, out)
		}
	}
	archive := filepath.Join(f.TempDir(), "image.tar")
	command(deploy+"image.sh", "localhost/resizelet-webhook:dev", archive)
	f.Ctr("images", "import", archive)
	command("kubectl", "apply", "--warnings-as-errors", "-f", deploy+"namespace.yaml", "-f", deploy+"autosizer-crd.yaml", "-f", deploy+"autosize.yaml")
	t.Cleanup(func() {
		command("kubectl", "delete", "--namespace="+system, "--cascade=foreground", "mutatingwebhookconfiguration/"+name, "deployment/"+name)
	})
	command("kubectl", "rollout", "status", "--namespace="+system, "--timeout="+cluster.Patience().String(), "deployment/"+name)

	// With no kube-proxy the apiserver cannot reach the Service, so all that follows is the controller alone.
	replicas, err := f.Admin.CoreV1().Pods(system).List(f.Ctx, metav1.ListOptions{})
	f.Must(err)
	config, err := f.Admin.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(f.Ctx, name, metav1.GetOptions{})
	f.Must(err)
	trusted := x509.NewCertPool()
	if trusted.AppendCertsFromPEM(config.Webhooks[0].ClientConfig.CABundle); len(replicas.Items) != 2 {
		t.Fatalf("there are %d replicas, want 2", len(replicas.Items))
	}
	for _, replica := range replicas.Items {
		connection, err := tls.Dial("tcp", net.JoinHostPort(replica.Status.PodIP, "9443"), &tls.Config{RootCAs: trusted, ServerName: name + "." + system + ".svc"})
		f.Must(err)
		f.Must(connection.Close())
	}

	// The role edit is enough to make an Autosizer.
	f.Kubectl("create", "rolebinding", "team", "--clusterrole=edit", "--user=team")
	file := f.WriteFile("db.yaml", []byte(`{apiVersion: resizelet.io/v1alpha1, kind: Autosizer, metadata: {name: db}, spec: {selector: {}, `+stubBounds+`}}`))
	f.Eventually("the roles to be aggregated", func() error {
		_, err := f.TryKubectl("--as=team", "apply", "--filename="+file)
		return err
	})
	db := f.Create(f.pod("db", "cpu=200m memory=128Mi"))
	f.report(db, stubNeed(autosizeapi.MemoryGrowth, "memory=256Mi"))
	db = f.resized(db, "cpu 200m:200m memory 256Mi:256Mi")

	command("kubectl", "rollout", "restart", "--namespace="+system, "deployment/"+name)
	command("kubectl", "rollout", "status", "--namespace="+system, "--timeout="+cluster.Patience().String(), "deployment/"+name)
	f.report(db, stubNeed(autosizeapi.MemoryGrowth, "memory=512Mi"))
	f.resized(db, "cpu 200m:200m memory 512Mi:512Mi")
}
