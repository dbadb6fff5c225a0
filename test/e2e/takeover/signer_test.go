package takeover_test

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"time"

	certificates "k8s.io/api/certificates/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/test/cluster"
)

const signerName, denyingSigner = "resizelet.test/signer", "resizelet.test/denies"

// issue signs a certificate that lasts two hours.
func issue(e *cluster.Env, key crypto.PublicKey, from time.Time) string {
	ca := e.CA.TLS()
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{NotBefore: from, NotAfter: from.Add(2 * time.Hour)}, ca.Leaf, key, ca.PrivateKey)
	e.Must(err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

// sign answers the namespace's open PodCertificateRequests, and returns how many there have been.
func sign(e *cluster.Env) int {
	api, path := e.Admin.Discovery().RESTClient(), "/apis/certificates.k8s.io/v1alpha1/namespaces/"+e.Namespace+"/podcertificaterequests"
	text, err := api.Get().AbsPath(path).DoRaw(e.Ctx)
	e.Must(err)
	var list certificates.PodCertificateRequestList // which has the fields of v1alpha1
	e.Must(json.Unmarshal(text, &list))
	for _, r := range list.Items {
		if len(r.Status.Conditions) > 0 {
			continue
		}
		now := time.Now().Truncate(time.Second)
		at := func(d time.Duration) *metav1.Time { return new(metav1.NewTime(now.Add(d))) }
		answer := metav1.Condition{Type: "Denied", Status: metav1.ConditionTrue, Reason: "Tested", Message: "as it was asked to", LastTransitionTime: *at(0)}
		if r.Spec.SignerName != denyingSigner {
			key, err := x509.ParsePKIXPublicKey(r.Spec.PKIXPublicKey)
			e.Must(err)
			answer.Type = "Issued"
			r.Status = certificates.PodCertificateRequestStatus{CertificateChain: issue(e, key, now), NotBefore: at(0), BeginRefreshAt: at(time.Hour), NotAfter: at(2 * time.Hour)}
		}
		r.Status.Conditions = []metav1.Condition{answer}
		patch, err := json.Marshal(map[string]certificates.PodCertificateRequestStatus{"status": r.Status})
		e.Must(err)
		e.Must(api.Patch(types.MergePatchType).AbsPath(path, r.Name, "status").Body(patch).Do(e.Ctx).Error())
	}
	return len(list.Items)
}
