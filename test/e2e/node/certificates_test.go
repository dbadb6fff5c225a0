package node_test

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	certificates "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/resizelet/resizelet/test/cluster"
)

const nodeUser = "system:node:" + cluster.NodeName

var rotating = cluster.Config{"rotateCertificates": true, "serverTLSBootstrap": true, "tlsCertFile": nil, "tlsPrivateKeyFile": nil}

func TestJoinsWithABootstrapToken(t *testing.T) {
	e := cluster.New(t)
	dir, bootstrap := e.TempDir(), e.BootstrapKubeconfig()
	kubeconfig := filepath.Join(dir, "kubelet.conf")
	settings := cluster.Settings{Config: rotating, Flags: []string{"--kubeconfig", kubeconfig, "--bootstrap-kubeconfig", bootstrap, "--cert-dir", dir}}
	leave(t, e)
	e.StartAgent(settings)
	client := current(e, dir, "client")
	equal(t, "the client's name", client.Subject.String(), "CN="+nodeUser+",O=system:nodes")
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	e.Must(err)
	equal(t, "the kubeconfig's certificate", config.CertFile, filepath.Join(dir, "kubelet-client-current.pem"))
	equal(t, "the kubeconfig's token", config.BearerToken, "")
	serving := approveServing(e, nil)

	// kubeadm deletes the bootstrap file, and leaves the flag.
	e.Must(os.Remove(bootstrap))
	e.RestartAgent(settings)
	equal(t, "the client certificate after a restart", current(e, dir, "client").SerialNumber.String(), client.SerialNumber.String())
	e.Eventually("the same serving certificate", func() error {
		cert, err := served(e)
		return unless(serving.Equal(cert), "it is another: %v", err)
	})
}

func TestRenewsAgeingCertificates(t *testing.T) {
	e := cluster.New(t)
	dir := e.TempDir()
	oldClient, oldServing := age(e, dir, "client", "ageing"), age(e, dir, "server", "system:nodes")
	config, err := clientcmd.LoadFromFile(cluster.NodeKubeconfig)
	e.Must(err)
	for _, user := range config.AuthInfos {
		user.ClientCertificate = filepath.Join(dir, "kubelet-client-current.pem")
		user.ClientKey = user.ClientCertificate
	}
	kubeconfig := filepath.Join(dir, "kubelet.conf")
	e.Must(clientcmd.WriteToFile(*config, kubeconfig))

	settings := cluster.Settings{Config: rotating, Flags: []string{"--kubeconfig", kubeconfig, "--cert-dir", dir}}
	if cluster.DefaultAgent() == cluster.Resizelet {
		e.StopAgent()
		e.LaunchAgent(settings)
		e.Eventually("both refused renewals to be counted", func() error {
			series, err := exec.CommandContext(e.Ctx, "busybox", "wget", "-qO-", "http://127.0.0.1:9257/metrics").Output()
			return unless(len(regexp.MustCompile(`_expiration_renew_errors [1-9]`).FindAll(series, -1)) == 2, "they are not: %v", err)
		})
	}

	// The old certificate may ask for a new one and no more, so a renewed lease
	// shows that the new one is in use.
	for i, role := range []string{"system:node-bootstrapper", "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient"} {
		e.Kubectl("create", "clusterrolebinding", fmt.Sprint(e.Namespace, "-", i), "--clusterrole", role, "--group", "ageing")
	}
	e.RestartAgent(settings)
	if client := current(e, dir, "client"); !client.NotAfter.After(oldClient.NotAfter) {
		t.Errorf("the client certificate still ends at %s", client.NotAfter)
	}
	if serving := approveServing(e, oldServing); !serving.Equal(current(e, dir, "server")) {
		t.Error("the certificate that is served is not the one on disk")
	}
}

// age leaves in dir a certificate that has a twentieth of its life left.
func age(e *cluster.Env, dir, use, group string) *x509.Certificate {
	credential, ca := e.CA.Issue(nodeUser, group), e.CA.TLS()
	template := credential.TLS().Leaf
	template.NotBefore, template.NotAfter = time.Now().Add(-19*time.Hour), time.Now().Add(time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, template.PublicKey, ca.PrivateKey)
	e.Must(err)
	file := filepath.Join(dir, "kubelet-"+use+"-old.pem")
	e.Must(os.WriteFile(file, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), credential.Key...), 0o600))
	e.Must(os.Symlink(file, strings.Replace(file, "-old.pem", "-current.pem", 1)))
	return current(e, dir, use)
}

func current(e *cluster.Env, dir, use string) *x509.Certificate {
	file := filepath.Join(dir, "kubelet-"+use+"-current.pem")
	pair, err := tls.LoadX509KeyPair(file, file)
	e.Must(err)
	return pair.Leaf
}

// served is the node's certificate, if the cluster's CA vouches for it at the node's address.
func served(e *cluster.Env) (*x509.Certificate, error) {
	dialer := tls.Dialer{Config: &tls.Config{RootCAs: e.CA.Pool(), MinVersion: tls.VersionTLS12}}
	conn, err := dialer.DialContext(e.Ctx, "tcp", net.JoinHostPort(e.NodeIP, "10250"))
	if err != nil {
		return nil, err
	}
	return conn.(*tls.Conn).ConnectionState().PeerCertificates[0], conn.Close()
}

// approveServing approves the node's requests until it serves a certificate other than old.
func approveServing(e *cluster.Env, old *x509.Certificate) (cert *x509.Certificate) {
	e.Eventually("a new serving certificate", func() error {
		list, err := e.Admin.CertificatesV1().CertificateSigningRequests().List(e.Ctx,
			metav1.ListOptions{FieldSelector: "spec.signerName=" + certificates.KubeletServingSignerName})
		e.Must(err)
		for _, request := range list.Items {
			if len(request.Status.Conditions) == 0 {
				e.Kubectl("certificate", "approve", request.Name)
			}
		}
		cert, err = served(e)
		return unless(cert != nil && !cert.Equal(old), "it serves no new one: %v", err)
	})
	if cluster.DefaultAgent() == cluster.Resizelet {
		want := fmt.Sprintf("%x", sha256.Sum256(cert.RawSubjectPublicKeyInfo))
		e.WaitNode("its new key", func(n *v1.Node) bool { return n.Annotations["resizelet.io/serving-key-sha256"] == want })
	}
	return cert
}
