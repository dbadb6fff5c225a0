package apiclient

import (
	"context"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/gentype"
)

// Resource is the client of one resource, with objects T and lists L. client-go's
// generated clients are such too.
type Resource[T, L runtime.Object] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
	List(ctx context.Context, options metav1.ListOptions) (L, error)
	Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error)
	Create(ctx context.Context, object T, options metav1.CreateOptions) (T, error)
	Update(ctx context.Context, object T, options metav1.UpdateOptions) (T, error)
	Patch(ctx context.Context, name string, kind types.PatchType, patch []byte, options metav1.PatchOptions, subresources ...string) (T, error)
	Delete(ctx context.Context, name string, options metav1.DeleteOptions) error
	DeleteCollection(ctx context.Context, options metav1.DeleteOptions, selection metav1.ListOptions) error
}

type (
	PodInterface                       = Resource[*v1.Pod, *v1.PodList]
	NodeInterface                      = Resource[*v1.Node, *v1.NodeList]
	ConfigMapInterface                 = Resource[*v1.ConfigMap, *v1.ConfigMapList]
	SecretInterface                    = Resource[*v1.Secret, *v1.SecretList]
	ServiceInterface                   = Resource[*v1.Service, *v1.ServiceList]
	PersistentVolumeInterface          = Resource[*v1.PersistentVolume, *v1.PersistentVolumeList]
	PersistentVolumeClaimInterface     = Resource[*v1.PersistentVolumeClaim, *v1.PersistentVolumeClaimList]
	EventInterface                     = Resource[*v1.Event, *v1.EventList]
	CertificateSigningRequestInterface = Resource[*certificatesv1.CertificateSigningRequest, *certificatesv1.CertificateSigningRequestList]
	LeaseInterface                     = Resource[*coordinationv1.Lease, *coordinationv1.LeaseList]
	RuntimeClassInterface              = Resource[*nodev1.RuntimeClass, *nodev1.RuntimeClassList]
	ResourceClaimInterface             = Resource[*resourcev1.ResourceClaim, *resourcev1.ResourceClaimList]
	ResourceSliceInterface             = Resource[*resourcev1.ResourceSlice, *resourcev1.ResourceSliceList]
	CSIDriverInterface                 = Resource[*storagev1.CSIDriver, *storagev1.CSIDriverList]
	CSINodeInterface                   = Resource[*storagev1.CSINode, *storagev1.CSINodeList]
	VolumeAttachmentInterface          = Resource[*storagev1.VolumeAttachment, *storagev1.VolumeAttachmentList]
)

type PodsGetter interface {
	Pods(namespace string) PodInterface
}

type object[T any] interface {
	*T
	runtime.Object
	metav1.Object
}

type list[L any] interface {
	*L
	runtime.Object
}

func resource[T, L any, PT object[T], PL list[L]](c *Client, group schema.GroupVersion, name, namespace string) *gentype.ClientWithList[PT, PL] {
	return gentype.NewClientWithList(name, c.groups[group], c.parameters, namespace,
		func() PT { return new(T) }, func() PL { return new(L) }, gentype.PrefersProtobuf[PT]())
}

func (c *Client) Pods(namespace string) PodInterface {
	return resource[v1.Pod, v1.PodList](c, v1.SchemeGroupVersion, "pods", namespace)
}

func (c *Client) Nodes() NodeInterface {
	return resource[v1.Node, v1.NodeList](c, v1.SchemeGroupVersion, "nodes", "")
}

func (c *Client) ConfigMaps(namespace string) ConfigMapInterface {
	return resource[v1.ConfigMap, v1.ConfigMapList](c, v1.SchemeGroupVersion, "configmaps", namespace)
}

func (c *Client) Secrets(namespace string) SecretInterface {
	return resource[v1.Secret, v1.SecretList](c, v1.SchemeGroupVersion, "secrets", namespace)
}

func (c *Client) Services(namespace string) ServiceInterface {
	return resource[v1.Service, v1.ServiceList](c, v1.SchemeGroupVersion, "services", namespace)
}

func (c *Client) PersistentVolumes() PersistentVolumeInterface {
	return resource[v1.PersistentVolume, v1.PersistentVolumeList](c, v1.SchemeGroupVersion, "persistentvolumes", "")
}

func (c *Client) PersistentVolumeClaims(namespace string) PersistentVolumeClaimInterface {
	return resource[v1.PersistentVolumeClaim, v1.PersistentVolumeClaimList](c, v1.SchemeGroupVersion, "persistentvolumeclaims", namespace)
}

func (c *Client) Events(namespace string) EventInterface {
	return resource[v1.Event, v1.EventList](c, v1.SchemeGroupVersion, "events", namespace)
}

func (c *Client) CertificateSigningRequests() CertificateSigningRequestInterface {
	return resource[certificatesv1.CertificateSigningRequest, certificatesv1.CertificateSigningRequestList](c, certificatesv1.SchemeGroupVersion, "certificatesigningrequests", "")
}

func (c *Client) Leases(namespace string) LeaseInterface {
	return resource[coordinationv1.Lease, coordinationv1.LeaseList](c, coordinationv1.SchemeGroupVersion, "leases", namespace)
}

func (c *Client) RuntimeClasses() RuntimeClassInterface {
	return resource[nodev1.RuntimeClass, nodev1.RuntimeClassList](c, nodev1.SchemeGroupVersion, "runtimeclasses", "")
}

func (c *Client) ResourceClaims(namespace string) ResourceClaimInterface {
	return resource[resourcev1.ResourceClaim, resourcev1.ResourceClaimList](c, resourcev1.SchemeGroupVersion, "resourceclaims", namespace)
}

func (c *Client) ResourceSlices() ResourceSliceInterface {
	return resource[resourcev1.ResourceSlice, resourcev1.ResourceSliceList](c, resourcev1.SchemeGroupVersion, "resourceslices", "")
}

func (c *Client) CSIDrivers() CSIDriverInterface {
	return resource[storagev1.CSIDriver, storagev1.CSIDriverList](c, storagev1.SchemeGroupVersion, "csidrivers", "")
}

func (c *Client) CSINodes() CSINodeInterface {
	return resource[storagev1.CSINode, storagev1.CSINodeList](c, storagev1.SchemeGroupVersion, "csinodes", "")
}

func (c *Client) VolumeAttachments() VolumeAttachmentInterface {
	return resource[storagev1.VolumeAttachment, storagev1.VolumeAttachmentList](c, storagev1.SchemeGroupVersion, "volumeattachments", "")
}

// TokenReviews can only be created.
func (c *Client) TokenReviews() *gentype.Client[*authenticationv1.TokenReview] {
	return resource[authenticationv1.TokenReview, metav1.List](c, authenticationv1.SchemeGroupVersion, "tokenreviews", "").Client
}

// SubjectAccessReviews can only be created.
func (c *Client) SubjectAccessReviews() *gentype.Client[*authorizationv1.SubjectAccessReview] {
	return resource[authorizationv1.SubjectAccessReview, metav1.List](c, authorizationv1.SchemeGroupVersion, "subjectaccessreviews", "").Client
}

type ServiceAccountInterface interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (*v1.ServiceAccount, error)
	CreateToken(ctx context.Context, name string, request *authenticationv1.TokenRequest, options metav1.CreateOptions) (*authenticationv1.TokenRequest, error)
}

func (c *Client) ServiceAccounts(namespace string) ServiceAccountInterface {
	return serviceAccounts{resource[v1.ServiceAccount, v1.ServiceAccountList](c, v1.SchemeGroupVersion, "serviceaccounts", namespace).Client, c.parameters}
}

type serviceAccounts struct {
	*gentype.Client[*v1.ServiceAccount]
	parameters runtime.ParameterCodec
}

func (s serviceAccounts) CreateToken(ctx context.Context, name string, request *authenticationv1.TokenRequest, options metav1.CreateOptions) (*authenticationv1.TokenRequest, error) {
	issued := &authenticationv1.TokenRequest{}
	return issued, s.GetClient().Post().UseProtobufAsDefault().Namespace(s.GetNamespace()).Resource("serviceaccounts").Name(name).SubResource("token").
		VersionedParams(&options, s.parameters).Body(request).Do(ctx).Into(issued)
}
