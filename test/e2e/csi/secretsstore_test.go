package csi_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
)

const secretsStore = "secrets-store.csi.k8s.io"

var secretsStoreImage = cluster.Image{Name: "resizelet.test/secrets-store:1", Tools: []string{"secrets-store-csi-driver"}}

const secretsStoreCRD = `
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]s.secrets-store.csi.x-k8s.io}, spec: {
  group: secrets-store.csi.x-k8s.io, scope: Namespaced, names: {plural: %[1]s, kind: %[2]s},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`

const secretsStoreObjects = `
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: ` + secretsStore + `}, spec: {
  podInfoOnMount: true, attachRequired: false, volumeLifecycleModes: [Ephemeral], requiresRepublish: true, tokenRequests: [{audience: ` + audience + `}]}}
---
{apiVersion: secrets-store.csi.x-k8s.io/v1, kind: SecretProviderClass, metadata: {name: passwords}, spec: {provider: vault, parameters: {role: db}}}`

// vault is a provider of secrets-store-csi-driver with one file, password.
type vault struct {
	password, attributes atomic.Pointer[string]
}

// mount reads and writes the provider's few fields by number, which spares this module a dependency.
func (v *vault) mount(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
	var attributes wrapperspb.StringValue
	if err := decode(&attributes); err != nil {
		return nil, err
	}
	v.attributes.Store(&attributes.Value)
	field := func(number protowire.Number, value string) string {
		return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), value))
	}
	mode := string(protowire.AppendVarint(protowire.AppendTag(nil, 2, protowire.VarintType), 0o644))
	password := *v.password.Load()
	version, file := field(1, "password")+field(2, digest(password)), field(1, "password")+mode+field(3, password)
	reply := &emptypb.Empty{}
	reply.ProtoReflect().SetUnknown([]byte(field(1, version) + field(3, file)))
	return reply, nil
}

func TestLongSecretsStore(t *testing.T) {
	cluster.Long(t)
	t.Parallel()
	system := cluster.New(t)
	providers, provider, server := system.TempDir(), &vault{}, grpc.NewServer()
	provider.password.Store(new("first-password"))
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "v1alpha1.CSIDriverProvider", Methods: []grpc.MethodDesc{{MethodName: "Mount", Handler: provider.mount}}}, nil)
	listener, err := net.Listen("unix", providers+"/vault.sock")
	system.Must(err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	e := withDriver(t, nil)
	e.Apply(fmt.Sprintf(secretsStoreCRD, "secretproviderclasses", "SecretProviderClass"))
	e.Apply(fmt.Sprintf(secretsStoreCRD, "secretproviderclasspodstatuses", "SecretProviderClassPodStatus"))
	e.Kubectl("wait", "--for=condition=Established", "--timeout="+cluster.Patience().String(), "--all", "crd")
	e.Apply(secretsStoreObjects)
	e.Kubectl("create", "clusterrolebinding", system.Namespace, "--clusterrole=cluster-admin", "--serviceaccount="+system.Namespace+":default")
	_, err = e.Admin.AppsV1().DaemonSets(system.Namespace).Create(e.Ctx, loopcsi.DaemonSet(secretsStore, v1.Container{
		Name: "driver", Image: secretsStoreImage.Name, Command: []string{
			"secrets-store-csi-driver", "--endpoint=unix://" + loopcsi.Socket(secretsStore), "--nodeid=" + cluster.NodeName, "--provider-volume=" + providers,
			"--metrics-addr=0", "--enable-secret-rotation", "--rotation-poll-interval=1ms",
		},
	}, providers), metav1.CreateOptions{})
	e.Must(err)
	loopcsi.WaitRegistered(system, secretsStore)

	pod := e.run(addMount(newPod("client"), "keys", v1.VolumeSource{CSI: &v1.CSIVolumeSource{
		Driver: secretsStore, ReadOnly: new(true), VolumeAttributes: map[string]string{"secretProviderClass": "passwords"},
	}}))
	e.expect(pod, "cat /keys/password", "first-password")
	var attributes map[string]string
	e.Must(json.Unmarshal([]byte(*provider.attributes.Load()), &attributes))
	token := e.token(pod, attributes[tokensKey])

	// Nothing changes in the API, so this waits for the agent to publish again by itself.
	provider.password.Store(new("second-password"))
	e.Eventually("the new password", func() error {
		got := e.Exec(pod, "main", "cat /keys/password")
		return want(got == "second-password", "it is %q", got)
	})
	e.keptSecret(token)
	e.undisturbed(pod)
}
