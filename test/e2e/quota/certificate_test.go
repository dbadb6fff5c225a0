package quota_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/client-go/util/retry"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/test/cluster"
)

const (
	host      = name + "." + system + ".svc"
	asWebhook = "--as=system:serviceaccount:" + system + ":" + name
)

// stored is the certificate in the quota webhook's Secret.
func (f *fixture) stored(namespace string) *x509.Certificate {
	f.t.Helper()
	secret, err := f.Admin.CoreV1().Secrets(namespace).Get(f.Ctx, name+"-tls", metav1.GetOptions{})
	f.Must(err)
	chain, err := cert.ParseCertsPEM(secret.Data[v1.TLSCertKey])
	f.Must(err)
	return chain[0]
}

func (f *fixture) storeCertificate(c cluster.Credential) {
	f.t.Helper()
	secrets := f.Admin.CoreV1().Secrets(system)
	secret, err := secrets.Get(f.Ctx, name+"-tls", metav1.GetOptions{})
	f.Must(err)
	secret.Data = map[string][]byte{v1.TLSCertKey: c.Cert, v1.TLSPrivateKeyKey: c.Key}
	_, err = secrets.Update(f.Ctx, secret, metav1.UpdateOptions{})
	f.Must(err)
}

func (f *fixture) readBundle() ([]byte, error) {
	config, err := f.Admin.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(f.Ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return config.Webhooks[0].ClientConfig.CABundle, nil
}

func (f *fixture) bundle() []byte {
	f.t.Helper()
	bundle, err := f.readBundle()
	f.Must(err)
	return bundle
}

// plantOldCertificate leaves what certificate.sh made 360 days ago.
func (f *fixture) plantOldCertificate() *x509.Certificate {
	f.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	f.Must(err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{host}, IsCA: true, BasicConstraintsValid: true,
		NotBefore: time.Now().AddDate(0, 0, -360), NotAfter: time.Now().AddDate(0, 0, 5),
	}
	der, signErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	certPEM, certErr := cert.EncodeCertificates(&x509.Certificate{Raw: der})
	keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
	f.Must(errors.Join(signErr, certErr, keyErr))
	configs := f.Admin.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	f.Must(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		config, err := configs.Get(f.Ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		client := &config.Webhooks[0].ClientConfig
		client.CABundle = slices.Concat(client.CABundle, certPEM)
		_, err = configs.Update(f.Ctx, config, metav1.UpdateOptions{})
		return err
	}))
	old := cluster.Credential{Cert: certPEM, Key: keyPEM}
	f.storeCertificate(old)
	return old.TLS().Leaf
}

// replicaAddresses are those of the quota webhook's pods that are not being deleted.
func (f *fixture) replicaAddresses() (addresses []string) {
	f.t.Helper()
	pods, err := f.Admin.CoreV1().Pods(system).List(f.Ctx, metav1.ListOptions{})
	f.Must(err)
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp == nil {
			addresses = append(addresses, net.JoinHostPort(pod.Status.PodIP, "9443"))
		}
	}
	if len(addresses) != 2 {
		f.t.Fatalf("there are %d replicas, want 2", len(addresses))
	}
	return addresses
}

func handshake(address string, config *tls.Config) error {
	connection, err := tls.Dial("tcp", address, config)
	if err != nil {
		return err
	}
	return connection.Close()
}

// trusted connects as the apiserver does.
func (f *fixture) trusted(replica string, also func(tls.ConnectionState) error) error {
	bundle, err := f.readBundle()
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(bundle)
	return handshake(replica, &tls.Config{RootCAs: roots, ServerName: host, VerifyConnection: also})
}

func (f *fixture) allServe(want *x509.Certificate) {
	f.t.Helper()
	for _, replica := range f.replicaAddresses() {
		f.Eventually(replica+" to serve the Secret's certificate", func() error {
			return f.trusted(replica, func(state tls.ConnectionState) error {
				if !state.PeerCertificates[0].Equal(want) {
					return errors.New("it serves another")
				}
				return nil
			})
		})
	}
}

func (f *fixture) renewed(old *x509.Certificate) {
	f.t.Helper()
	f.Eventually("the certificate to be renewed", func() error {
		if end := f.stored(system).NotAfter; end.Before(old.NotAfter.AddDate(0, 11, 0)) {
			return fmt.Errorf("it ends at %s", end)
		}
		return nil
	})
	f.allServe(f.stored(system))
}

// always repeats a check until the function that it returns is called, and fails the test at the first error.
func (f *fixture) always(check func() error) (stop func()) {
	ctx, cancel := context.WithCancel(f.Ctx)
	failure := make(chan error, 1)
	go func() {
		err := check()
		for err == nil && backoff.Sleep(ctx, 100*time.Millisecond) {
			err = check()
		}
		failure <- err
	}()
	f.t.Cleanup(cancel)
	return func() {
		f.t.Helper()
		cancel()
		f.Must(<-failure)
	}
}

func (f *fixture) checked(pod *v1.Pod) error {
	if err := f.try(pod, "cpu=3:", dryRun).err; !apierrors.IsForbidden(err) {
		return errors.Join(errors.New("a resize above the limit was not refused"), err)
	}
	return nil
}

// watchTrust also connects to each replica, since the apiserver keeps one connection to one of them.
func (f *fixture) watchTrust(pod *v1.Pod) (stop func()) {
	replicas := f.replicaAddresses()
	return f.always(func() error {
		return errors.Join(f.checked(pod), f.trusted(replicas[0], nil), f.trusted(replicas[1], nil))
	})
}

// policyRefuses makes a dry run with the webhook's rights.
func (f *fixture) policyRefuses(why string, args ...string) {
	f.t.Helper()
	f.Eventually(fmt.Sprint("the policy to refuse ", args), func() error {
		_, err := f.TryKubectl(append(args, asWebhook, "--namespace="+system, "--dry-run=server")...)
		if err == nil || !strings.Contains(err.Error(), why) {
			return errors.Join(errors.New("it has not"), err)
		}
		return nil
	})
}

func (f *fixture) onlyATLSSecretMayBeCreated() {
	opaque := f.WriteFile("secret.yaml", []byte("{apiVersion: v1, kind: Secret, metadata: {name: "+name+"-tls}}"))
	f.policyRefuses("may create only a TLS Secret", "apply", "--server-side", "--filename="+opaque)
}

func (f *fixture) onlyCABundleMayChange() {
	for path, value := range map[string]string{
		"rules/0/resources": `["pods"]`, "clientConfig/service/name": `"other"`, "failurePolicy": `"Fail"`, "name": `"other.resizelet.io"`,
	} {
		f.policyRefuses("may change only caBundle", "patch", "validatingwebhookconfiguration", name, "--type=json",
			fmt.Sprintf(`--patch=[{"op": "replace", "path": "/webhooks/0/%s", "value": %s}]`, path, value))
	}
	for _, right := range []string{"get secret/other", "list secrets", "create secrets", "patch validatingwebhookconfigurations/other"} {
		if _, err := f.TryKubectl(append([]string{asWebhook, "--namespace=" + system, "auth", "can-i"}, strings.Fields(right)...)...); err == nil {
			f.t.Errorf("the webhook may %s", right)
		}
	}
}

// It goes from the last release's manifest to today's, and from that to the chart.
func TestLongUpgradeFromCertificateScript(t *testing.T) {
	cluster.Long(t)
	f := newFixture(t)
	f.ImportWebhookImage()
	f.applyManifest("testdata/released/quota.yaml")
	f.command(deploy+"certificate.sh", name)
	f.rolledOut(system, name)
	f.team(2000)
	pod := f.pod("pod", "team", "cpu=1:")
	f.becomesRefused(pod)
	stillChecked := f.always(func() error { return f.checked(pod) })
	old := f.plantOldCertificate()
	f.allServe(old)
	f.warned(pod, "cpu=2:", "certificate for "+host+" ends at "+old.NotAfter.UTC().Format(time.RFC3339))

	f.applyManifest(deploy + "quota.yaml")
	f.rolledOut(system, name)
	f.renewed(old)
	f.Eventually("the old replicas and their warning to go", func() error {
		if r := f.try(pod, "cpu=1:"); r != (result{}) {
			return fmt.Errorf("got %+v", r)
		}
		return nil
	})

	f.Kubectl("delete", "--namespace="+system, "secret/"+name+"-tls")
	f.Kubectl("wait", "--namespace="+system, "--for=create", "--timeout="+cluster.Patience().String(), "secret/"+name+"-tls")
	f.allServe(f.stored(system))

	t.Cleanup(func() { installRBAC(f.Env) })
	f.helm(system, "upgrade", "--install", "resizelet", deploy, "--take-ownership", "--force-conflicts", "--wait",
		"--set=downscale.enabled=false,autosize.enabled=false,keep.enabled=false")
	stillChecked()
	f.helm(system, "uninstall", "resizelet")
	f.nothingIsLeft(system)
}
