package selfsigned

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	applyv1 "k8s.io/client-go/applyconfigurations/core/v1"
	applymetav1 "k8s.io/client-go/applyconfigurations/meta/v1"
)

const (
	fieldManager          = "resizelet-webhook"
	certManagerAnnotation = "cert-manager.io/certificate-name"
)

// The kinds of webhook configuration.
var (
	Validating = admissionregistrationv1.SchemeGroupVersion.WithResource("validatingwebhookconfigurations")
	Mutating   = admissionregistrationv1.SchemeGroupVersion.WithResource("mutatingwebhookconfigurations")
)

// configuration is what is read of a webhook configuration, and also the patch of its bundles.
type configuration struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        struct {
		UID             types.UID `json:"uid"`
		ResourceVersion string    `json:"resourceVersion"`
	} `json:"metadata"`
	Webhooks []struct {
		Name         string `json:"name"`
		ClientConfig struct {
			CABundle []byte `json:"caBundle"`
		} `json:"clientConfig"`
	} `json:"webhooks"`
}

func (c *configuration) bundles() (all [][]byte) {
	for _, webhook := range c.Webhooks {
		all = append(all, webhook.ClientConfig.CABundle)
	}
	return all
}

// readConfiguration returns one without webhooks if there is none.
func (k *Keeper) readConfiguration(ctx context.Context) (*configuration, error) {
	object, err := k.configurations.Get(ctx, k.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &configuration{}, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the webhook configuration %s: %w", k.name, err)
	}
	c := &configuration{}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, c); err != nil {
		return nil, fmt.Errorf("decode the webhook configuration %s: %w", k.name, err)
	}
	return c, nil
}

func (k *Keeper) writeBundle(ctx context.Context, c *configuration, bundle []byte) error {
	for i := range c.Webhooks {
		c.Webhooks[i].ClientConfig.CABundle = bundle
	}
	patch, _ := json.Marshal(c) // this type always encodes
	if _, err := k.configurations.Patch(ctx, k.name, types.StrategicMergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager}); err != nil {
		return fmt.Errorf("write the caBundle of the webhook configuration %s: %w", k.name, err)
	}
	return nil
}

// stored is what the Secret holds, and is zero if there is none.
type stored struct {
	version string
	kind    v1.SecretType
	pair    *pair
	// foreign is whether another issuer fills the Secret, and so also the caBundle.
	foreign bool
}

func (k *Keeper) readSecret(ctx context.Context) (stored, error) {
	secret, err := k.secrets.Get(ctx, k.secret(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return stored{}, nil
	} else if err != nil {
		return stored{}, fmt.Errorf("read the Secret %s: %w", k.secret(), err)
	}
	p, err := parsePair(secret.Data[v1.TLSCertKey], secret.Data[v1.TLSPrivateKeyKey])
	if err != nil {
		return stored{}, fmt.Errorf("the Secret %s has no usable %s and %s; delete it to get a new one: %w", k.secret(), v1.TLSCertKey, v1.TLSPrivateKeyKey, err)
	}
	return stored{
		version: secret.ResourceVersion, kind: secret.Type, pair: p,
		foreign: !k.issued(p.Leaf) || metav1.HasAnnotation(secret.ObjectMeta, certManagerAnnotation),
	}, nil
}

// writeSecret applies, because only then can RBAC limit the right to create to one name.
// The Secret goes with the configuration.
func (k *Keeper) writeSecret(ctx context.Context, old stored, p *pair, owner *configuration) error {
	secret := applyv1.Secret(k.secret(), k.namespace).WithType(cmp.Or(old.kind, v1.SecretTypeTLS)).
		WithData(map[string][]byte{v1.TLSCertKey: p.certPEM, v1.TLSPrivateKeyKey: p.keyPEM}).
		WithOwnerReferences(applymetav1.OwnerReference().
			WithAPIVersion(owner.APIVersion).WithKind(owner.Kind).WithName(k.name).WithUID(owner.Metadata.UID))
	if old.version != "" {
		secret.WithResourceVersion(old.version)
	}
	// Without force, a Secret that another issuer has just created is a conflict.
	if _, err := k.secrets.Apply(ctx, secret, metav1.ApplyOptions{FieldManager: fieldManager, Force: old.version != ""}); err != nil {
		return fmt.Errorf("write the Secret %s: %w", k.secret(), err)
	}
	return nil
}
