package image

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	providerconfig "k8s.io/kubelet/config/v1"

	"github.com/resizelet/resizelet/actors/source/objects"
)

// accounts has every service account, and gives each pod a token of its own.
type accounts struct{ Objects }

func (accounts) ServiceAccount(_ context.Context, namespace, name string) (*v1.ServiceAccount, error) {
	return &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(name)}}, nil
}

func (accounts) Token(_ context.Context, pod *v1.Pod, _ *v1.ServiceAccountTokenProjection, _ string) (objects.Token, error) {
	return objects.Token{Value: "token-" + pod.Name}, nil
}

func podOf(name, account string) *v1.Pod {
	return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}, Spec: v1.PodSpec{ServiceAccountName: account}}
}

func answer(password, more string) string {
	return fmt.Sprintf(`echo '{"apiVersion": "credentialprovider.kubelet.k8s.io/v1", "kind": "CredentialProviderResponse",
		"auth": {"*.test": {"username": "me", "password": %q}}, %s}'`, password, more)
}

// scripted returns a provider that runs a script, and a count of its runs.
func scripted(t *testing.T, script string, cacheType providerconfig.ServiceAccountTokenCacheType) (*Provider, func() int) {
	runs := filepath.Join(t.TempDir(), "runs")
	config := ProviderConfig{Program: "/bin/sh", CredentialProvider: providerconfig.CredentialProvider{
		Name: "p", APIVersion: "credentialprovider.kubelet.k8s.io/v1", MatchImages: []string{"*.test"},
		DefaultCacheDuration: &metav1.Duration{Duration: time.Hour}, Args: []string{"-c", `cat >>"$0"; ` + script, runs},
	}}
	if cacheType != "" {
		config.TokenAttributes = &providerconfig.ServiceAccountTokenAttributes{CacheType: cacheType, RequireServiceAccount: new(true)}
	}
	return NewProvider(config, accounts{}), func() int {
		text, _ := os.ReadFile(runs)
		return strings.Count(string(text), "\n")
	}
}

func TestProviderCaches(t *testing.T) {
	for _, c := range []struct {
		response  string
		cacheType providerconfig.ServiceAccountTokenCacheType
		runs      int
	}{
		{`"cacheKeyType": "Global"`, "", 1},
		{`"cacheKeyType": "Registry"`, "", 2},
		{`"cacheKeyType": "Image"`, "", 3},
		{`"cacheKeyType": "Global", "cacheDuration": "0s"`, "", 5},
		{`"cacheKeyType": "Global", "cacheDuration": "1ns"`, "", 5},
		{`"cacheKeyType": "Global"`, "ServiceAccount", 2},
		{`"cacheKeyType": "Global"`, "Token", 3},
	} {
		p, runs := scripted(t, answer("s3cret", c.response), c.cacheType)
		for _, pull := range [][3]string{{"a", "web", "eu.test/x"}, {"a", "web", "eu.test/y"}, {"a", "web", "us.test/x"}, {"b", "web", "eu.test/x"}, {"c", "db", "eu.test/x"}} {
			found, errs := p.Credentials(t.Context(), podOf(pull[0], pull[1]), pull[2])
			if len(found) != 1 || found[0].Password != "s3cret" || found[0].Access.NodePodsAccessible != (c.cacheType == "") {
				t.Fatalf("%+v: got %+v, %v", c, found, errs)
			}
		}
		if found, errs := p.Credentials(t.Context(), podOf("a", "web"), "other.example/x"); found != nil || errs != nil || runs() != c.runs {
			t.Errorf("%+v: %d runs, and %v, %v for an image that does not match", c, runs(), found, errs)
		}
	}
}

func TestProviderFailuresAreNamedAndNotQuoted(t *testing.T) {
	for script, want := range map[string]string{
		"echo s3cret; echo s3cret >&2; exit 3": "exit status 3",
		"echo s3cret":                          "not a CredentialProviderResponse",
		"true":                                 "not a CredentialProviderResponse",
		"yes s3cret":                           "more than 1 MiB",
		answer("s3cret", `"cacheKeyType": "s3cret"`):   "cacheKeyType",
		answer("s3cret", `"cacheDuration": "s3cret"`):  "not a CredentialProviderResponse",
		answer("s3cret", `"apiVersion": "s3cret"`):     "apiVersion",
		answer("token-a", `"cacheKeyType": "Global"`):  "the pod's token as the password",
		"sleep 3600 & echo s3cret; sleep 3600; : hang": "no answer in 50ms",
	} {
		p, _ := scripted(t, script, "ServiceAccount")
		if strings.HasSuffix(script, "hang") {
			p.timeout = 50 * time.Millisecond
		}
		found, errs := p.Credentials(t.Context(), podOf("a", "web"), "eu.test/x")
		if text := fmt.Sprint(errs); found != nil || !strings.Contains(text, want) || strings.Contains(text, "s3cret") || strings.Contains(text, "token-a") {
			t.Errorf("%s gave %v and %s, want %q", script, found, text, want)
		}
	}
}

func TestAPodWithoutTheRequiredAccountIsNotServed(t *testing.T) {
	p, runs := scripted(t, answer("s3cret", `"cacheKeyType": "Global"`), "Token")
	if found, errs := p.Credentials(t.Context(), podOf("static", ""), "eu.test/x"); found != nil || errs != nil || runs() > 0 {
		t.Errorf("got %v and %v, from %d runs", found, errs, runs())
	}
}
