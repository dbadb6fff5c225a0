package objects

import (
	"context"
	"fmt"
	"path"

	certificates "k8s.io/api/certificates/v1beta1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/source/listwatch"
)

// kind is spelt as it is in the kubelet's "not found" events.
type kind string

const (
	configMaps kind = "configmap"
	secrets    kind = "secret"

	// These two are the API's resources.
	trustBundles        kind = "clustertrustbundles"
	certificateRequests kind = "podcertificaterequests" // those of the pod with the ref's name
	signerBundles       kind = "clustertrustbundles of the signer"
)

// ref names what one watch follows.
type ref struct {
	kind            kind
	namespace, name string
}

func (r ref) String() string { return fmt.Sprintf("%s %s", r.kind, path.Join(r.namespace, r.name)) }

// use says whether a running pod sees an object's later changes.
type use uint8

const (
	readAtStart use = iota
	mounted
)

func refsOf(pod *v1.Pod) map[ref]use {
	refs := map[ref]use{}
	add := func(k kind, name string, u use) {
		if r := (ref{k, pod.Namespace, name}); name != "" {
			refs[r] = max(refs[r], u)
		}
	}
	for _, s := range pod.Spec.ImagePullSecrets {
		add(secrets, s.Name, readAtStart)
	}
	for c := range podutil.Containers(pod) {
		for _, from := range c.EnvFrom {
			if from.ConfigMapRef != nil {
				add(configMaps, from.ConfigMapRef.Name, readAtStart)
			}
			if from.SecretRef != nil {
				add(secrets, from.SecretRef.Name, readAtStart)
			}
		}
		for _, env := range c.Env {
			switch from := env.ValueFrom; {
			case from == nil:
			case from.ConfigMapKeyRef != nil:
				add(configMaps, from.ConfigMapKeyRef.Name, readAtStart)
			case from.SecretKeyRef != nil:
				add(secrets, from.SecretKeyRef.Name, readAtStart)
			}
		}
	}
	for _, vol := range pod.Spec.Volumes {
		switch {
		case vol.ConfigMap != nil:
			add(configMaps, vol.ConfigMap.Name, mounted)
		case vol.Secret != nil:
			add(secrets, vol.Secret.SecretName, mounted)
		case vol.Projected != nil:
			for _, s := range vol.Projected.Sources {
				if s.ConfigMap != nil {
					add(configMaps, s.ConfigMap.Name, mounted)
				}
				if s.Secret != nil {
					add(secrets, s.Secret.Name, mounted)
				}
				if s.ClusterTrustBundle != nil {
					refs[trustBundleRef(s.ClusterTrustBundle)] = mounted
				}
				if s.PodCertificate != nil {
					refs[certificateRequestsRef(pod)] = mounted
				}
			}
		}
	}
	return refs
}

// source is what one watchCache follows.
type source struct {
	name string
	run  func(context.Context, watchOptions)
}

type watchOptions = listwatch.Options[listwatch.Object, listwatch.Object]

func newSource[L listwatch.List](name string, client listwatch.Client[L], selector fields.Selector) source {
	return source{name, func(ctx context.Context, opts watchOptions) {
		opts.Name, opts.FieldSelector = name, selector.String()
		listwatch.Run(ctx, client, opts)
	}}
}

func (r ref) source(opts Options) source {
	byName := fields.OneTermEqualSelector(metav1.ObjectNameField, r.name)
	switch r.kind {
	case secrets:
		return newSource(r.String(), opts.API.Secrets(r.namespace), byName)
	case trustBundles:
		return opts.Certificates.source(r, trustBundles, byName)
	case signerBundles:
		return opts.Certificates.source(r, trustBundles, fields.OneTermEqualSelector("spec.signerName", r.name))
	case certificateRequests:
		return opts.Certificates.source(r, certificateRequests, fields.SelectorFromSet(fields.Set{"spec.nodeName": opts.NodeName, "spec.podName": r.name}))
	default:
		return newSource(r.String(), opts.API.ConfigMaps(r.namespace), byName)
	}
}

// trim keeps what pods can see of an object. The rest, managed fields and
// last-applied annotations above all, is most of its size.
func trim(object metav1.Object) (kept metav1.Object, immutable bool) {
	meta := metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: object.GetName()}
	switch o := object.(type) {
	case *v1.ConfigMap:
		return &v1.ConfigMap{ObjectMeta: meta, Data: o.Data, BinaryData: o.BinaryData}, o.Immutable != nil && *o.Immutable
	case *v1.Secret:
		meta.UID = o.UID // for the records of image pulls
		return &v1.Secret{ObjectMeta: meta, Type: o.Type, Data: o.Data}, o.Immutable != nil && *o.Immutable
	case *certificates.ClusterTrustBundle:
		meta.Labels = o.Labels
		return &certificates.ClusterTrustBundle{ObjectMeta: meta, Spec: o.Spec}, false
	case *v1.Service:
		return &v1.Service{ObjectMeta: meta, Spec: v1.ServiceSpec{ClusterIP: o.Spec.ClusterIP, Ports: o.Spec.Ports, Selector: o.Spec.Selector}}, false
	}
	return object, false
}
