package objects

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	certificates "k8s.io/api/certificates/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

func (accountClient) Get(_ context.Context, name string, _ metav1.GetOptions) (*v1.ServiceAccount, error) {
	return &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name, UID: "account"}}, nil
}

// laterSigner is the apiserver of 1.37, which no test cluster has, for PodCertificateRequests alone.
type laterSigner struct {
	requests []*certificates.PodCertificateRequest
	watch    *io.PipeWriter
}

func (s *laterSigner) RoundTrip(r *http.Request) (*http.Response, error) {
	reply := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}}
	text := []byte(`{"apiVersion": "certificates.k8s.io/v1", "kind": "PodCertificateRequestList"}`)
	switch {
	case !strings.HasPrefix(r.URL.Path, "/apis/certificates.k8s.io/v1/"):
		return nil, errors.New("an older version was tried first")
	case r.URL.Query().Has("watch"):
		reply.Body, s.watch = io.Pipe()
		return reply, nil
	case r.Method == http.MethodPost:
		made := &certificates.PodCertificateRequest{}
		if err := json.NewDecoder(r.Body).Decode(made); err != nil || made.APIVersion != "certificates.k8s.io/v1" {
			return nil, errors.Join(err, errors.New("the request is not of v1"))
		}
		csr, err := x509.ParseCertificateRequest(made.Spec.StubPKCS10Request)
		if err != nil || csr.CheckSignature() != nil {
			return nil, errors.New("the request has no proof")
		}
		made.Name, s.requests = fmt.Sprint("req-", len(s.requests)), append(s.requests, made)
		text, _ = json.Marshal(made)
	}
	reply.Body = io.NopCloser(bytes.NewReader(text))
	return reply, nil
}

// answer answers the newest request.
func (s *laterSigner) answer(condition string) {
	synctest.Wait()
	r := s.requests[len(s.requests)-1]
	r.Status.Conditions, r.Status.BeginRefreshAt = []metav1.Condition{{Type: condition}}, new(metav1.NewTime(time.Now().Add(time.Hour)))
	text, _ := json.Marshal(r)
	_, _ = fmt.Fprintf(s.watch, `{"type": "MODIFIED", "object": %s}`, text)
	synctest.Wait()
}

func TestPodCertificatesAreRenewedAndAskedForAgain(t *testing.T) {
	bubble(t, func(t *testing.T, c *Cache, _ *apiserver) {
		signer := &laterSigner{}
		client, err := NewCertificateClient(&rest.Config{Transport: signer})
		if err != nil {
			t.Fatal(err)
		}
		c.opts.Certificates, c.opts.NodeUID = client, func() types.UID { return "node" }
		source := &v1.PodCertificateProjection{SignerName: "example.com/signer", KeyType: "ECDSAP256"}
		pod := mounting("p")
		pod.Namespace = "shop"
		pod.Spec.Volumes = []v1.Volume{{VolumeSource: v1.VolumeSource{Projected: &v1.ProjectedVolumeSource{Sources: []v1.VolumeProjection{{PodCertificate: source}}}}}}
		changes := acquire(c, pod)
		ask := func(after time.Duration, requests int, want string) Credential {
			t.Helper()
			time.Sleep(after)
			got, err := c.PodCertificate(t.Context(), pod, Slot{}, source, Credential{})
			if !strings.Contains(fmt.Sprint(err), want) || len(signer.requests) != requests {
				t.Fatalf("got %v after %d requests, want %q after %d", err, len(signer.requests), want, requests)
			}
			return got
		}
		const issued, pending = "<nil>", "not answered yet"

		ask(0, 1, pending)
		ask(signerTime, 1, "has not answered PodCertificateRequest req-0")
		ask(lostAfter, 2, pending) // the watch never showed it
		signer.answer("Failed")
		ask(time.Minute, 2, "Failed by the signer")
		ask(refusedAfter, 3, pending)
		signer.answer("Issued")
		first := ask(0, 3, issued)
		ask(time.Hour-time.Second, 3, issued)
		ask(time.Second, 4, pending)
		signer.answer("Issued")
		if second := ask(0, 4, issued); bytes.Equal(first.Key, second.Key) || changes.Load() < 3 {
			t.Errorf("the key is not new, or the pod has heard of only %d answers", changes.Load())
		}
	})
}
