package image

import (
	"slices"
	"strings"
	"testing"
)

func TestCredentialsGoOnlyWhereTheyAreMeantTo(t *testing.T) {
	for _, c := range []struct {
		key, repository string
		want            bool
	}{
		{"registry.test", "registry.test/app", true},
		{"https://registry.test/v2/", "registry.test/app", true},
		{"registry.test/team", "registry.test/team/app", true},
		{"registry.test/team", "registry.test/other/app", false},
		{"registry.test", "registry.test.other.test/app", false},
		{"registry.test", "other.test/registry.test", false},
		{"registry.test", "registry.test:5000/app", false},
		{"registry.test:5000", "registry.test:5000/app", true},
		{"registry.test:5000", "registry.test/app", false},
		{"*.registry.test", "eu.registry.test/app", true},
		{"*.registry.test", "registry.test/app", false},
		{"*.test", "eu.registry.test/app", false},
		{"[::1]:5000", "[::1]:5000/app", true},
		{"https://index.docker.io/v1/", "docker.io/library/busybox", true},
		{"docker.io", "docker.io/library/busybox", true},
		{"https://index.docker.io/v1/", "registry.test/app", false},
		{"", "registry.test/app", false},
	} {
		if got := len(keyring{c.key: {}}.lookup(c.repository)) == 1; got != c.want {
			t.Errorf("%q covers %s: %t, want %t", c.key, c.repository, got, c.want)
		}
	}
}

func TestMostSpecificCredentialComesFirst(t *testing.T) {
	ring, err := parseKeyring([]byte(`{
		"*.test": {"username": "any"},
		"https://registry.test/team": {"username": "ignored", "auth": "dGVhbTphOmI"},
		"registry.test": {"auth": "aG9zdDpwdw=="}}`), true)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, credential := range ring.lookup("registry.test/team/app") {
		got = append(got, credential.Username+" "+credential.Password)
	}
	if want := []string{"team a:b", "host pw", "any "}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestBrokenKeyringIsNotQuoted(t *testing.T) {
	for _, data := range []string{`{"auths": {"r": {"password": 31337}}}`, `{"auths": {"r": {"auth": "31337"}}}`, `31337`} {
		if _, err := parseKeyring([]byte(data), false); err == nil || strings.Contains(err.Error(), "31337") {
			t.Errorf("%s gave %v", data, err)
		}
	}
}
