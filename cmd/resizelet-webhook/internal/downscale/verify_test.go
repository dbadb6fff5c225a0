package downscale

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
)

// changingNode is a Node that publishes the next of its keys at each read, and stays with the last.
type changingNode struct {
	coreclient.NodeInterface
	port int
	keys []string
}

func (c *changingNode) Get(_ context.Context, name string, _ metav1.GetOptions) (*v1.Node, error) {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{costapi.ServingKey: c.keys[0]}}}
	node.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "127.0.0.1"}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(c.port)
	if len(c.keys) > 1 {
		c.keys = c.keys[1:]
	}
	return node, nil
}

func TestOnlyAVerifiedNodeGetsTheToken(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	write := func(content []byte) string {
		path := filepath.Join(t.TempDir(), "file")
		check(os.WriteFile(path, content, 0o600))
		return path
	}
	type identity struct {
		cert        tls.Certificate
		key, caFile string
	}
	issue := func(host string, life time.Duration) identity {
		chain, key, err := certutil.GenerateSelfSignedCertKeyWithOptions(certutil.SelfSignedCertKeyOptions{Host: host, MaxAge: life})
		check(err)
		cert, err := tls.X509KeyPair(chain, key)
		check(err)
		return identity{cert, costapi.Fingerprint(cert.Leaf), write(chain)}
	}
	// A certificate's life began an hour ago.
	signed, misnamed, expired := issue("127.0.0.1", 2*time.Hour), issue("127.0.0.2", 2*time.Hour), issue("lab", time.Minute)
	borrowed := identity{cert: tls.Certificate{Certificate: expired.cert.Certificate, PrivateKey: misnamed.cert.PrivateKey}}
	appended := misnamed
	appended.cert.Certificate = [][]byte{misnamed.cert.Certificate[0], expired.cert.Certificate[0]}

	for name, c := range map[string]struct {
		serves    identity
		published []string
		clusterCA string
		options   Options
		refusal   string
	}{
		"signed, and no key":            {serves: signed, published: []string{""}},
		"signed, and an old key":        {serves: signed, published: []string{expired.key}},
		"self-signed and expired":       {serves: expired, published: []string{expired.key}},
		"a key that is published late":  {serves: expired, published: []string{signed.key, signed.key, expired.key}, options: Options{Deadline: time.Minute}},
		"self-signed, and no key":       {serves: expired, published: []string{""}, refusal: "has no annotation"},
		"another key":                   {serves: misnamed, published: []string{expired.key}, refusal: errOtherKey.Error()},
		"another key again":             {serves: misnamed, published: []string{expired.key, signed.key}, refusal: errOtherKey.Error()},
		"signed for another address":    {serves: misnamed, published: []string{""}, clusterCA: misnamed.caFile, refusal: "not 127.0.0.1"},
		"a certificate without its key": {serves: borrowed, published: []string{expired.key}, refusal: "invalid signature"},
		"the key further up the chain":  {serves: appended, published: []string{expired.key}, refusal: errOtherKey.Error()},
		"--node-ca-file and signed":     {serves: signed, published: []string{""}, clusterCA: misnamed.caFile, options: Options{NodeCAFile: signed.caFile}},
		"--node-ca-file and a key":      {serves: misnamed, published: []string{misnamed.key}, options: Options{NodeCAFile: signed.caFile}, refusal: "x509"},
	} {
		var tokens atomic.Int32
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") == "Bearer s3cret" {
				tokens.Add(1)
			}
			_, _ = io.WriteString(w, `{"pods": [{"cost": 1}]}`)
		}))
		server.TLS, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{c.serves.cert}}, log.New(io.Discard, "", 0)
		server.StartTLS()
		c.options.NodeTokenFile, c.options.Deadline = write([]byte("s3cret\n")), cmp.Or(c.options.Deadline, time.Second)
		api := &rest.Config{TLSClientConfig: rest.TLSClientConfig{CAFile: cmp.Or(c.clusterCA, signed.caFile)}}
		n, err := newNodes(c.options, api, &changingNode{port: server.Listener.Addr().(*net.TCPAddr).Port, keys: c.published})
		check(err)
		_, err = n.cheapest(t.Context(), []*v1.Pod{{Spec: v1.PodSpec{NodeName: "lab"}}})
		server.Close()
		if c.refusal == "" && (err != nil || tokens.Load() != 1) {
			t.Errorf("%s: %v, after %d requests with the token", name, err, tokens.Load())
		}
		if c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal) || tokens.Load() != 0) {
			t.Errorf("%s: %v, after %d requests with the token; want none, and %q", name, err, tokens.Load(), c.refusal)
		}
	}
}
