// Package apiclient has typed clients for the resources that a node uses.
//
// Each of client-go's generated clients imports a scheme of every API group, which
// makes the daemon half as large again. These are client-go's generic clients, over
// a scheme of the node's groups alone.
package apiclient

import (
	"errors"
	"fmt"
	"sync"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

var groups = map[schema.GroupVersion]func(*runtime.Scheme) error{
	v1.SchemeGroupVersion:               v1.AddToScheme,
	authenticationv1.SchemeGroupVersion: authenticationv1.AddToScheme,
	authorizationv1.SchemeGroupVersion:  authorizationv1.AddToScheme,
	certificatesv1.SchemeGroupVersion:   certificatesv1.AddToScheme,
	coordinationv1.SchemeGroupVersion:   coordinationv1.AddToScheme,
	nodev1.SchemeGroupVersion:           nodev1.AddToScheme,
	resourcev1.SchemeGroupVersion:       resourcev1.AddToScheme,
	storagev1.SchemeGroupVersion:        storagev1.AddToScheme,
}

// Scheme has the kinds of the node's groups. It must not be changed.
var Scheme = sync.OnceValue(func() *runtime.Scheme {
	scheme := runtime.NewScheme()
	for _, add := range groups {
		_ = add(scheme) // it fails only on a clash, and each group is added once
	}
	return scheme
})

// Client reaches every resource in resources.go over one transport.
type Client struct {
	groups     map[schema.GroupVersion]*rest.RESTClient
	parameters runtime.ParameterCodec
}

// New sends nothing. Unless api has a RateLimiter, each group gets one of api's QPS.
func New(api *rest.Config) (*Client, error) {
	config := rest.CopyConfig(api)
	config.NegotiatedSerializer = serializer.NewCodecFactory(Scheme()).WithoutConversion()
	defaultsErr := rest.SetKubernetesDefaults(config)
	transport, err := rest.HTTPClientFor(config)
	if err := errors.Join(defaultsErr, err); err != nil {
		return nil, fmt.Errorf("make an API client: %w", err)
	}
	c := &Client{groups: map[schema.GroupVersion]*rest.RESTClient{}, parameters: runtime.NewParameterCodec(Scheme())}
	for group := range groups {
		config.GroupVersion, config.APIPath = &group, "/apis"
		if group == v1.SchemeGroupVersion {
			config.APIPath = "/api"
		}
		if c.groups[group], err = rest.RESTClientForConfigAndClient(config, transport); err != nil {
			return nil, fmt.Errorf("make an API client: %w", err)
		}
	}
	return c, nil
}

// RESTClient is for paths that are not resources.
func (c *Client) RESTClient() rest.Interface { return c.groups[v1.SchemeGroupVersion] }
