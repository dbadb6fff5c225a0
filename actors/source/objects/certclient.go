package objects

import (
	"context"
	"fmt"

	certificates "k8s.io/api/certificates/v1beta1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/resizelet/resizelet/actors/source/listwatch"
)

// CertificateClient reaches ClusterTrustBundles and PodCertificateRequests, which each
// release from 1.34 to 1.37 serves at other versions. All are sent as JSON, and read into
// the types of v1beta1, which has the fields of each.
type CertificateClient struct {
	versions   []*rest.RESTClient // newest first
	parameters runtime.ParameterCodec
}

func NewCertificateClient(api *rest.Config) (*CertificateClient, error) {
	scheme := runtime.NewScheme()
	c := &CertificateClient{parameters: runtime.NewParameterCodec(scheme)}
	for _, version := range []string{"v1", "v1beta1", "v1alpha1"} {
		gv := schema.GroupVersion{Group: certificates.GroupName, Version: version}
		scheme.AddKnownTypes(gv, &certificates.ClusterTrustBundle{}, &certificates.ClusterTrustBundleList{},
			&certificates.PodCertificateRequest{}, &certificates.PodCertificateRequestList{})
		metav1.AddToGroupVersion(scheme, gv)
		config := rest.CopyConfig(api)
		config.GroupVersion, config.APIPath = &gv, "/apis"
		config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
		config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
		client, err := rest.RESTClientFor(config)
		if err != nil {
			return nil, err
		}
		c.versions = append(c.versions, client)
	}
	return c, nil
}

// atServedVersion makes a call at the newest version that has the resource.
func (c *CertificateClient) atServedVersion(resource kind, call func(*rest.RESTClient) error) (err error) {
	for _, client := range c.versions {
		if err = call(client); !apierrors.IsNotFound(err) {
			return err
		}
	}
	return fmt.Errorf("the apiserver does not serve %s: %s", resource, err.Error()) // unwrapped, or it would pass for a missing object
}

func (c *CertificateClient) create(ctx context.Context, request *certificates.PodCertificateRequest) (*certificates.PodCertificateRequest, error) {
	made := &certificates.PodCertificateRequest{}
	return made, c.atServedVersion(certificateRequests, func(client *rest.RESTClient) error {
		return client.Post().Namespace(request.Namespace).Resource(string(certificateRequests)).Body(request).Do(ctx).Into(made)
	})
}

// certificateLister is a listwatch.Client. It watches at the version of its last list.
type certificateLister struct {
	*CertificateClient
	resource  kind
	namespace string
	served    *rest.RESTClient
}

func (l *certificateLister) get(options metav1.ListOptions) *rest.Request {
	return l.served.Get().NamespaceIfScoped(l.namespace, l.namespace != "").Resource(string(l.resource)).VersionedParams(&options, l.parameters)
}

func (l *certificateLister) List(ctx context.Context, options metav1.ListOptions) (listwatch.List, error) {
	var list listwatch.List = &certificates.ClusterTrustBundleList{}
	if l.resource == certificateRequests {
		list = &certificates.PodCertificateRequestList{}
	}
	return list, l.atServedVersion(l.resource, func(client *rest.RESTClient) error {
		l.served = client
		return l.get(options).Do(ctx).Into(list)
	})
}

func (l *certificateLister) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	return l.get(options).Watch(ctx)
}

// source gives each run of a watch a lister of its own.
func (c *CertificateClient) source(r ref, resource kind, selector fields.Selector) source {
	return source{r.String(), func(ctx context.Context, opts watchOptions) {
		newSource(r.String(), &certificateLister{CertificateClient: c, resource: resource, namespace: r.namespace}, selector).run(ctx, opts)
	}}
}
