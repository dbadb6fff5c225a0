package cluster

import (
	"context"
	"crypto/rand"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/test/cluster/isolate"
	"github.com/resizelet/resizelet/test/cluster/tools"
	"github.com/resizelet/resizelet/test/guest"
)

// restartRulesGate is on by default from Kubernetes 1.35, and changes which statuses the apiserver takes.
const restartRulesGate = "ContainerRestartRules"

// connect makes the clients, none of which dials before it is used.
func (c *Cluster) connect() (err error) {
	if c.CA, err = loadAuthority(); err != nil {
		return err
	}
	if c.Admin, c.AdminConfig, err = newClient(AdminKubeconfig); err != nil {
		return err
	}
	if c.AsNode, _, err = newClient(NodeKubeconfig); err != nil {
		return err
	}
	conn, err := grpc.NewClient(RuntimeEndpoint, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1, MaxDelay: 50 * time.Millisecond},
			MinConnectTimeout: time.Minute,
		}))
	if err != nil {
		return err
	}
	c.CRI, c.CRIImages = runtimeapi.NewRuntimeServiceClient(conn), runtimeapi.NewImageServiceClient(conn)
	return nil
}

func newClient(kubeconfig string) (kubernetes.Interface, *rest.Config, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, nil, err
	}
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	client, err := kubernetes.NewForConfig(config)
	return client, config, err
}

func ip(args ...string) error {
	return tools.Run(exec.Command("busybox", append([]string{"ip"}, args...)...))
}

// controlPlaneEnv trades memory for CPU time in tests. The benchmark keeps the defaults.
func controlPlaneEnv() []string {
	if testing.Testing() {
		return []string{"GOGC=400"}
	}
	return nil
}

func (c *Cluster) bootControlPlane(ctx context.Context) error {
	if isolate.InGuest() {
		c.NodeIP = guest.IP
		return nil // it runs outside, at native speed
	}
	for _, address := range []string{NodeIP, apiServerIP} {
		if err := ip("addr", "add", address+"/32", "dev", "lo"); err != nil {
			return err
		}
	}
	if _, err := launch("etcd", controlPlaneEnv(), "etcd", "--data-dir=/run/etcd", "--logger=zap",
		"--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379",
		"--listen-peer-urls=http://127.0.0.1:2380"); err != nil {
		return err
	}
	if err := c.startAPIServer(ctx); err != nil {
		return err
	}
	common := []string{"--kubeconfig=" + AdminKubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=200", "--kube-api-burst=400"}
	if _, err := launch("scheduler", controlPlaneEnv(), "kube-scheduler", common...); err != nil {
		return err
	}
	_, err := launch("controller-manager", controlPlaneEnv(), "kube-controller-manager", append(common,
		"--root-ca-file="+CAFile, "--service-account-private-key-file=pki/service-account.key",
		"--cluster-signing-cert-file="+CAFile, "--cluster-signing-key-file=pki/ca.key")...)
	return err
}

func (c *Cluster) startAPIServer(ctx context.Context) (err error) {
	c.apiServer, err = launch("apiserver", controlPlaneEnv(), "kube-apiserver", append(slices.Clone(c.options.APIServerFlags),
		"--etcd-servers=http://127.0.0.1:2379", "--advertise-address="+NodeIP, "--secure-port=443",
		"--service-cluster-ip-range=10.96.0.0/24",
		"--tls-cert-file=pki/admin.crt", "--tls-private-key-file=pki/admin.key", "--client-ca-file="+CAFile,
		"--kubelet-client-certificate=pki/admin.crt", "--kubelet-client-key=pki/admin.key", "--kubelet-preferred-address-types=InternalIP",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=pki/service-account.key", "--service-account-signing-key-file=pki/service-account.key",
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction",
		"--enable-bootstrap-token-auth", "--allow-privileged", "--feature-gates="+restartRulesGate+"=true",
		"--feature-gates=ImageVolume=true,ResourceHealthStatus=true,MutableCSINodeAllocatableCount=true")...)
	if err != nil {
		return err
	}
	return c.apiServer.await(ctx, func(ctx context.Context) error {
		return c.Admin.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
}

// awaitNamespace waits for what every pod of a namespace needs.
func (c *Cluster) awaitNamespace(ctx context.Context, namespace string) error {
	return poll(ctx, func() error {
		if _, err := c.Admin.CoreV1().ServiceAccounts(namespace).Get(ctx, "default", metav1.GetOptions{}); err != nil {
			return err
		}
		_, err := c.Admin.CoreV1().ConfigMaps(namespace).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
		return err
	})
}

// KillAPIServer ends the apiserver until StartAPIServer or the end of the test.
// It is not for parallel tests.
func (e *Env) KillAPIServer() {
	e.t.Helper()
	if isolate.InGuest() {
		e.t.Skipf("the apiserver is outside the guest")
	}
	e.needsRestore = true
	e.Must(e.apiServer.stop(e.waitContext(), syscall.SIGKILL))
}

// StartAPIServer returns once the apiserver is ready again.
func (e *Env) StartAPIServer() {
	e.t.Helper()
	e.Must(e.startAPIServer(e.waitContext()))
}

// BootstrapKubeconfig returns the path of a kubeconfig with a new bootstrap
// token. As on a kubeadm cluster, requests for a node's client certificate are
// then approved and signed, renewals too. Serving certificates need approving.
func (e *Env) BootstrapKubeconfig() string {
	e.t.Helper()
	random := strings.ToLower(rand.Text())
	id, secret := random[:6], random[6:22]
	_, err := e.Admin.CoreV1().Secrets(metav1.NamespaceSystem).Create(e.Ctx, &v1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "bootstrap-token-" + id},
		Type:       v1.SecretTypeBootstrapToken,
		StringData: map[string]string{"token-id": id, "token-secret": secret, "usage-bootstrap-authentication": "true"},
	}, metav1.CreateOptions{})
	e.Must(err)
	for role, group := range map[string]string{
		"system:node-bootstrapper": "system:bootstrappers",
		"system:certificates.k8s.io:certificatesigningrequests:nodeclient":     "system:bootstrappers",
		"system:certificates.k8s.io:certificatesigningrequests:selfnodeclient": "system:nodes",
	} {
		_, err := e.Admin.RbacV1().ClusterRoleBindings().Create(e.Ctx, &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: id + ":" + role},
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
			Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: group}},
		}, metav1.CreateOptions{})
		e.Must(err)
	}
	return e.WriteFile("bootstrap.kubeconfig", kubeconfig(&clientcmdapi.AuthInfo{Token: id + "." + secret}))
}

// Kubeconfig returns the path of a kubeconfig for another user of the cluster.
func (e *Env) Kubeconfig(user string, groups ...string) string {
	e.t.Helper()
	credential := e.CA.Issue(user, groups...)
	return e.WriteFile("user.kubeconfig", kubeconfig(&clientcmdapi.AuthInfo{ClientCertificateData: credential.Cert, ClientKeyData: credential.Key}))
}
