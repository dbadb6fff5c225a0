package volume

import (
	"context"
	"path"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/source/objects"
)

// Certificates fetches what the projected sources clusterTrustBundle and podCertificate hold.
type Certificates interface {
	TrustAnchors(context.Context, *v1.ClusterTrustBundleProjection) ([]byte, error)
	PodCertificate(ctx context.Context, pod *v1.Pod, slot objects.Slot, p *v1.PodCertificateProjection, inUse objects.Credential) (objects.Credential, error)
}

func (p projection) trustBundle(ctx context.Context, pod *v1.Pod, s *v1.ClusterTrustBundleProjection) (files, error) {
	anchors, err := p.certificates.TrustAnchors(ctx, s)
	if err != nil {
		return nil, err
	}
	return files{path.Clean(s.Path): p.credentialFile(pod, anchors, s.User)}, nil
}

func (p projection) podCertificate(ctx context.Context, pod *v1.Pod, index int, old files) (files, time.Time, error) {
	s := p.spec.Sources[index].PodCertificate
	had := func(name string) []byte { return old[path.Clean(name)].data }
	inUse := objects.ParseCredential(slices.Concat(had(s.KeyPath), had(s.CertificateChainPath)))
	if s.CredentialBundlePath != "" {
		inUse = objects.ParseCredential(had(s.CredentialBundlePath))
	}
	c, err := p.certificates.PodCertificate(ctx, pod, objects.Slot{Volume: p.name, Source: index}, s, inUse)
	if err != nil {
		return nil, c.Due, err
	}
	part := files{}
	for name, data := range map[string][]byte{s.CredentialBundlePath: slices.Concat(c.Key, c.Chain), s.KeyPath: c.Key, s.CertificateChainPath: c.Chain} {
		if name != "" {
			part[path.Clean(name)] = p.credentialFile(pod, data, s.User)
		}
	}
	return part, c.Due, nil
}
