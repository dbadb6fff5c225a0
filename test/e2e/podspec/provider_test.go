package podspec_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	providerapi "k8s.io/kubelet/pkg/apis/credentialprovider/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// provided is the login that the providers in testdata give.
var provided = cluster.Login{User: "me", Password: "from-the-provider"}

// imageGates turns on in the 1.34 kubelet what resizelet does by default.
const imageGates = "--feature-gates=KubeletEnsureSecretPulledImages=true,ImageVolume=true"

func imageFlags() []string {
	dir, err := filepath.Abs("testdata/providers")
	if err != nil {
		panic(err)
	}
	flags := []string{"--image-credential-provider-config=" + dir, "--image-credential-provider-bin-dir=" + dir + "/bin"}
	if cluster.DefaultAgent() == cluster.Kubelet {
		flags = append(flags, imageGates)
	}
	return flags
}

// requests lists what a provider has been asked.
func (e env) requests(provider string) (all []providerapi.CredentialProviderRequest) {
	text, err := os.ReadFile("/run/provider-" + provider)
	e.Must(err)
	for line := range strings.Lines(string(text)) {
		var request providerapi.CredentialProviderRequest
		e.Must(json.Unmarshal([]byte(line), &request))
		all = append(all, request)
	}
	return all
}

// One provider hangs while two other pods start. It is still there to be killed afterwards,
// so they have not waited for its time-out.
func TestCredentialProviders(t *testing.T) {
	e := parallel(t)
	private := e.StartRegistry(provided)
	first, second := private.PushAs(version("eu.login.test/first:1", "one")), private.PushAs(version("eu.login.test/second:1", ""))
	stuck := e.Create(e.pulling("stuck", private.PushAs(version("hang.test/stuck:1", "")), "Always"))
	var hanging int
	e.Eventually("the provider to hang", func() (err error) {
		text, _ := os.ReadFile("/run/provider-hang")
		hanging, err = strconv.Atoi(strings.TrimSpace(string(text)))
		return err
	})

	pod := e.Run(e.pulling("first", first, "Always"))
	e.Run(e.pulling("second", second, "Always"))
	e.Must(syscall.Kill(hanging, syscall.SIGKILL))
	e.prints(pod, "main", "cat /version", "one")
	if got := e.requests("login"); len(got) != 1 || got[0].Image != "eu.login.test/first" || got[0].ServiceAccountToken != "" {
		t.Errorf("for two images of one registry the provider was asked %+v", got)
	}

	refused := e.Create(e.pulling("refused", private.PushAs(version("private.junk.test/refused:1", "")), "Always"))
	e.told(refused, "Failed", "Failed to pull")

	cluster.ResizeletOnly(t, "the kubelet only logs a provider's failure")
	e.told(refused, "Failed", "the credential provider junk: what it printed is not a CredentialProviderResponse")
	e.told(stuck, "Failed", "the credential provider hang: it failed: signal: killed")
	public := e.Run(e.pulling("public", e.StartRegistry(cluster.Login{}).PushAs(version("public.junk.test/public:1", "")), "Always"))
	e.told(public, "FailedCredentialProvider", "junk")
	if strings.Contains(fmt.Sprint(e.Events(refused), e.Events(public), e.Get(refused).Status, e.AgentLog()), provided.Password) {
		t.Error("what the provider printed is in an event, a status or the agent's log")
	}
}

func TestProviderWithServiceAccountTokens(t *testing.T) {
	e := parallel(t)
	e.Apply(`
{apiVersion: v1, kind: ServiceAccount, metadata: {name: puller, annotations: {registry.test/role: reader, other: hidden}}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: audience},
 rules: [{apiGroups: [""], verbs: [request-serviceaccounts-token-audience], resources: [registry]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: audience},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: audience}, subjects: [{kind: Group, name: "system:nodes"}]}`)
	image := e.StartRegistry(provided).PushAs(version("account.test/app:1", ""))
	as := func(account, name, policy string) *v1.Pod {
		pod := e.pulling(name, image, policy)
		pod.Spec.ServiceAccountName = account
		return e.Create(pod)
	}
	e.WaitReady(as("puller", "first", "IfNotPresent"))
	local, again, other := as("puller", "local", "Never"), as("puller", "again", "Always"), as("default", "other", "IfNotPresent")
	e.WaitReady(local)
	e.WaitReady(again)
	e.told(other, "Failed", "Failed to pull")

	asked := e.requests("account")
	if len(asked) != 1 || fmt.Sprint(asked[0].ServiceAccountAnnotations) != "map[registry.test/role:reader]" {
		t.Fatalf("the provider was asked %+v", asked)
	}
	token := asked[0].ServiceAccountToken
	review, err := e.Admin.AuthenticationV1().TokenReviews().Create(e.Ctx,
		&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{"registry"}}}, metav1.CreateOptions{})
	e.Must(err)
	if user := review.Status.User; user.Username != "system:serviceaccount:"+e.Namespace+":puller" ||
		user.Extra["authentication.kubernetes.io/pod-name"].String() != "[first]" {
		t.Errorf("the token is %+v", review.Status)
	}
	if strings.Contains(e.AgentLog(), token) {
		t.Error("the token is in the agent's log")
	}
}

// It is long because the provider must be built.
func TestLongECRCredentialProvider(t *testing.T) {
	cluster.Long(t)
	e := env{cluster.New(t), t}
	login := cluster.Login{User: "AWS", Password: "from-ecr"}
	ecr, registry := e.StartECR(login), e.StartRegistry(login)
	e.RestartAgent(cluster.Settings{Flags: ecr.Flags})
	image := registry.PushAs(version(cluster.ECRImage, "ecr"))
	for _, name := range []string{"first", "second"} {
		e.prints(e.Run(e.pulling(name, image, "Always")), "main", "cat /version", "ecr")
	}
	if ecr.Calls() != 1 || registry.Pulls() != 2 {
		t.Errorf("%d pulls took %d logins, want 2 and 1", registry.Pulls(), ecr.Calls())
	}
}
