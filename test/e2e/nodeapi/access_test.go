package nodeapi_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// request is a use of one route, and the subresources that each allow it.
type request struct {
	method, path string
	subresources []string
}

func everyRoute(pod *v1.Pod) []request {
	name, proxy := "/"+pod.Namespace+"/"+pod.Name, []string{"proxy"}
	requests := []request{
		{http.MethodGet, "/healthz", []string{"healthz", "proxy"}},
		{http.MethodGet, "/healthz/ping", []string{"healthz", "proxy"}},
		{http.MethodGet, "/healthz/syncloop", []string{"healthz", "proxy"}},
		{http.MethodGet, "/pods", []string{"pods", "proxy"}},
		{http.MethodGet, "/configz", []string{"configz", "proxy"}},
		{http.MethodGet, "/stats/summary", []string{"stats"}},
		{http.MethodGet, "/metrics", []string{"metrics"}},
		{http.MethodGet, "/metrics/cadvisor", []string{"metrics"}},
		{http.MethodGet, "/metrics/probes", []string{"metrics"}},
		{http.MethodGet, "/metrics/resource", []string{"metrics"}},
		{http.MethodGet, "/metrics/slis", []string{"metrics"}},
		{http.MethodGet, "/containerLogs" + name + "/main", proxy},
	}
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		for _, pod := range []string{name, name + "/" + string(pod.UID)} {
			requests = append(requests,
				request{method, "/exec" + pod + "/main?command=true&output=1", proxy},
				request{method, "/attach" + pod + "/main?output=1", proxy},
				request{method, "/portForward" + pod, proxy})
		}
	}
	return requests
}

func (r request) streams() bool {
	return slices.ContainsFunc([]string{"/exec/", "/attach/", "/portForward/"}, func(prefix string) bool { return strings.HasPrefix(r.path, prefix) })
}

// grant gives verbs on a subresource of one node to a service account of its
// own. It returns the account's user name once the apiserver knows of the right.
func grant(e *cluster.Env, verbs, subresource, node string) (user, account string) {
	account = strings.Join([]string{strings.ReplaceAll(verbs, ",", "-"), subresource, node}, "-")
	e.Apply(fmt.Sprintf(`
{apiVersion: v1, kind: List, items: [
 {apiVersion: v1, kind: ServiceAccount, metadata: {name: %[1]s}},
 {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %[2]s-%[1]s},
  rules: [{apiGroups: [""], resources: [nodes/%[3]s], resourceNames: [%[4]s], verbs: [%[5]s]}]},
 {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %[2]s-%[1]s},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[2]s-%[1]s},
  subjects: [{kind: ServiceAccount, namespace: %[2]s, name: %[1]s}]}]}`, account, e.Namespace, subresource, node, verbs))
	user = "system:serviceaccount:" + e.Namespace + ":" + account
	e.Eventually("the right of "+user, func() error {
		_, err := e.TryKubectl("auth", "can-i", "get", "nodes/"+node, "--subresource="+subresource, "--as="+user)
		return err
	})
	return user, account
}

func withToken(e *cluster.Env, account string) caller {
	return caller{env: e, token: strings.TrimSpace(e.Kubectl("create", "token", account))}
}

func TestStrangersAreTurnedAwayOnEveryRoute(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	pod := e.Run(cluster.Pod("guarded", cluster.Container("main", cluster.Idle, "")))
	neighbour, _ := grant(e, "get,create", "proxy", "another-node")
	for name, c := range map[string]struct {
		caller
		status int
	}{
		"no credentials":               {caller{env: e}, http.StatusUnauthorized},
		"a foreign authority":          {caller{env: e, certificate: cluster.NewAuthority("test-cluster-ca").Issue("root", "system:masters").TLS()}, http.StatusUnauthorized},
		"a made-up token":              {caller{env: e, token: "made-up"}, http.StatusUnauthorized},
		"a certificate with no rights": {caller{env: e, certificate: e.CA.Issue("intern").TLS()}, http.StatusForbidden},
		"a token with no rights":       {withToken(e, "default"), http.StatusForbidden},
		"rights on another node":       {caller{env: e, certificate: e.CA.Issue(neighbour).TLS()}, http.StatusForbidden},
	} {
		for _, r := range everyRoute(pod) {
			if status, body := c.ask(r.method, r.path); status != c.status {
				t.Errorf("%s: %s %s answered %d, want %d: %.200s", name, r.method, r.path, status, c.status, body)
			}
		}
	}
}

func TestEachRightOpensItsOwnRoutes(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	pod := e.Run(cluster.Pod("guarded", cluster.Container("main", cluster.Idle, "")))
	for _, subresource := range []string{"healthz", "pods", "configz", "stats", "metrics", "proxy"} {
		_, account := grant(e, "get,create", subresource, cluster.NodeName)
		holder := withToken(e, account)
		for _, r := range everyRoute(pod) {
			want := http.StatusForbidden
			if slices.Contains(r.subresources, subresource) {
				if want = http.StatusOK; r.streams() {
					continue // kubectl opens these, in the tests of streams
				}
			}
			if status, body := holder.ask(r.method, r.path); status != want {
				t.Errorf("nodes/%s: %s %s answered %d, want %d: %.200s", subresource, r.method, r.path, status, want, body)
			}
		}
	}

	cluster.ResizeletOnly(t, "on the kubelet, get on nodes/proxy is enough to open a stream")
	user, _ := grant(e, "get", "proxy", cluster.NodeName)
	reader := caller{env: e, certificate: e.CA.Issue(user).TLS()}
	for _, r := range everyRoute(pod) {
		if status, _ := reader.ask(r.method, r.path); slices.Contains(r.subresources, "proxy") && r.streams() != (status == http.StatusForbidden) {
			t.Errorf("a reader: %s %s answered %d", r.method, r.path, status)
		}
	}
}

func handshake(e *cluster.Env, version uint16, suites ...uint16) error {
	config := admin(e).tlsConfig()
	config.MinVersion, config.MaxVersion, config.CipherSuites = version, version, suites
	conn, err := tls.Dial("tcp", nodeAddress(e), config)
	if err != nil {
		return err
	}
	return conn.Close()
}

func TestSettings(t *testing.T) {
	e := cluster.New(t)
	const listed, unlisted = tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384
	refused := func(what string, err error) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), "remote error: tls") {
			t.Errorf("%s: got %v, want the node to refuse", what, err)
		}
	}
	restart := func(config cluster.Config) {
		e.RestartAgent(cluster.Settings{Config: config})
		e.Eventually("the node's port", func() error { return handshake(e, tls.VersionTLS13) })
	}
	e.Must(errors.Join(handshake(e, tls.VersionTLS12, unlisted), handshake(e, tls.VersionTLS13)))
	refused("TLS 1.1", handshake(e, tls.VersionTLS11))

	restart(cluster.Config{"tlsCipherSuites": []string{tls.CipherSuiteName(listed)}, "enableDebuggingHandlers": false})
	e.Must(handshake(e, tls.VersionTLS12, listed))
	refused("a suite that is not listed", handshake(e, tls.VersionTLS12, unlisted))
	for _, path := range []string{"/containerLogs/a/b/c", "/exec/a/b/c", "/attach/a/b/c", "/portForward/a/b"} {
		if status, body := admin(e).ask(http.MethodGet, path); status != http.StatusMethodNotAllowed {
			t.Errorf("without debugging handlers %s answered %d: %s", path, status, body)
		}
	}

	restart(cluster.Config{"tlsMinVersion": "VersionTLS13", "authentication": cluster.Config{"anonymous": cluster.Config{"enabled": true}}})
	refused("TLS 1.2", handshake(e, tls.VersionTLS12))
	if status, body := (caller{env: e}).ask(http.MethodGet, "/pods"); status != http.StatusForbidden || !strings.Contains(body, "user=system:anonymous") {
		t.Errorf("an anonymous caller with no rights got %d: %.200s", status, body)
	}
}
