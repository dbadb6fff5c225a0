package nodeapi

import (
	"crypto/x509"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	authzv1 "k8s.io/api/authorization/v1"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
)

// This walks the route table, so a new route is covered as soon as it is added.
func TestEveryRouteIsGuarded(t *testing.T) {
	f := newFixture(t)
	s := must(newServer(f.Options))
	h := s.handler()
	forServers := named("root")
	forServers.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	strangers := map[string]credentials{
		"no credentials":               {},
		"a foreign authority":          {certificate: issue(issue(nil, named("ca")), named("root"))},
		"a user posing as authority":   {certificate: issue(issue(f.ca, named("ann")), named("root"))},
		"a server's certificate":       {certificate: issue(f.ca, forServers)},
		"a certificate without a name": {certificate: issue(f.ca, named("", "system:masters"))},
		"a bad token":                  {token: "guess"},
	}
	fill := strings.NewReplacer("{namespace}", "shop", "{pod}", "web", "{uid}", "uid", "{container}", "main")
	for _, rt := range s.routes() {
		for _, method := range rt.verb.methods() {
			for _, path := range []string{fill.Replace(rt.path), fill.Replace(rt.path) + "/"} {
				for name, stranger := range strangers {
					if got := stranger.ask(h, method, path).Code; got != http.StatusUnauthorized {
						t.Errorf("%s: %s %s answered %d", name, method, path, got)
					}
				}
				if got := (credentials{token: "token-of-ann"}).ask(h, method, path).Code; got != http.StatusForbidden {
					t.Errorf("no right: %s %s answered %d", method, path, got)
				}
				if got := root.ask(h, method, path).Code; got != http.StatusOK && got != http.StatusBadRequest {
					t.Errorf("root: %s %s answered %d", method, path, got)
				}
			}
		}
	}
	credentials{}.want(t, h, "/unknown", http.StatusUnauthorized, "")
	root.want(t, h, "/unknown", http.StatusNotFound, "")
	if log := f.log.String(); strings.Contains(log, "guess") || strings.Contains(log, "token-of") {
		t.Errorf("a token reached the log:\n%s", log)
	}
}

func TestTheApiserverIsAskedAboutThisNodeAndThisCaller(t *testing.T) {
	f := newFixture(t)
	f.rights = []string{"ann get stats"}
	intermediate := named("team")
	intermediate.IsCA = true
	ann := credentials{certificate: issue(issue(f.ca, intermediate), named("ann", "ops"))}
	ann.want(t, f.handler(), "/stats/summary", http.StatusOK, "")
	want := authzv1.ResourceAttributes{Verb: "get", Version: "v1", Resource: "nodes", Subresource: "stats", Name: "node"}
	if got := f.asked[0]; *got.ResourceAttributes != want || got.User != "ann" || !slices.Equal(got.Groups, []string{"ops", groupAuthenticated}) {
		t.Errorf("it was asked %s", &got)
	}
}

func TestAnonymousCallers(t *testing.T) {
	f := newFixture(t)
	f.Config.Authentication.Anonymous.Enabled = new(true)
	f.rights = []string{"system:anonymous get healthz"}
	credentials{}.want(t, f.handler(), "/healthz", http.StatusOK, "ok")
	credentials{}.want(t, f.handler(), "/pods", http.StatusForbidden, "user=system:anonymous")
	credentials{token: "guess"}.want(t, f.handler(), "/healthz", http.StatusUnauthorized, "")
}

func TestWithoutWebhooks(t *testing.T) {
	f := newFixture(t)
	f.Config.Authentication.Webhook.Enabled, f.Config.Authorization.Mode = new(false), kubeletconfig.KubeletAuthorizationModeAlwaysAllow
	f.Tokens, f.Access = nil, nil
	credentials{certificate: issue(f.ca, named("ann"))}.want(t, f.handler(), "/pods", http.StatusOK, "")
	root.want(t, f.handler(), "/pods", http.StatusUnauthorized, "")
}

func TestAnswersAreRememberedForTheirTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		h, ann := f.handler(), credentials{token: "token-of-ann"}
		after := func(pause time.Duration, status, tokenReviews, accessReviews int) {
			t.Helper()
			time.Sleep(pause)
			ann.want(t, h, "/stats/summary", status, "")
			if f.tokenReviews != tokenReviews || len(f.asked) != accessReviews {
				t.Errorf("%d token and %d access reviews, want %d and %d", f.tokenReviews, len(f.asked), tokenReviews, accessReviews)
			}
		}
		after(0, http.StatusForbidden, 1, 1)
		f.rights = []string{"ann get stats"}
		after(29*time.Second, http.StatusForbidden, 1, 1)
		after(2*time.Second, http.StatusOK, 1, 2)
		f.rights = nil
		after(4*time.Minute, http.StatusOK, 2, 2)
		after(61*time.Second, http.StatusForbidden, 2, 3)
	})
}

func TestAnOutageLetsNobodyInAndIsNotRemembered(t *testing.T) {
	f := newFixture(t)
	h, byCertificate := f.handler(), credentials{certificate: issue(f.ca, named("root"))}
	f.outage = errors.New("connection refused")
	root.want(t, h, "/pods", http.StatusUnauthorized, "")
	byCertificate.want(t, h, "/pods", http.StatusInternalServerError, "connection refused")
	f.outage = nil
	root.want(t, h, "/pods", http.StatusOK, "")
	byCertificate.want(t, h, "/pods", http.StatusOK, "")
}

func TestCertificatesAreCheckedAtEachRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		h, old := f.handler(), credentials{certificate: issue(f.ca, named("root"))}
		write(t, f.Config.Authentication.X509.ClientCAFile, "-----BEGIN CERT")
		old.want(t, h, "/healthz", http.StatusOK, "")

		f.trustNewAuthority()
		renewed := credentials{certificate: issue(f.ca, named("root"))}
		old.want(t, h, "/healthz", http.StatusUnauthorized, "")
		renewed.want(t, h, "/healthz", http.StatusOK, "")
		time.Sleep(2 * time.Hour)
		renewed.want(t, h, "/healthz", http.StatusUnauthorized, "")
	})
}
