package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/resizelet/resizelet/actors/pod/image"
)

const (
	providersHeader = "apiVersion: kubelet.config.k8s.io/v1\nkind: CredentialProviderConfig\nproviders:\n"
	shProvider      = "- name: sh\n  apiVersion: credentialprovider.kubelet.k8s.io/v1\n  matchImages: ['*.test']\n  defaultCacheDuration: 1m\n"
	withToken       = "  tokenAttributes: {serviceAccountTokenAudience: a, cacheType: Token, requireServiceAccount: true}\n"
)

// providerFlags writes a directory of files, given as names and texts. The programs are those in /bin.
func providerFlags(t *testing.T, files ...string) string {
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		if err := os.WriteFile(filepath.Join(dir, files[i]), []byte(files[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return "--image-credential-provider-bin-dir=/bin --image-credential-provider-config=" + dir
}

func TestProviders(t *testing.T) {
	windows := "\ufeff" + strings.ReplaceAll(providersHeader+shProvider+withToken, "\n", "\r\n")
	older := strings.NewReplacer("/v1", "/v1beta1", "name: sh", "name: cat").Replace(providersHeader + shProvider)
	flags := providerFlags(t, "b.yml", windows, "a.yaml", older, "a.yaml.orig", "junk")
	both, one := load(t, flags), load(t, flags+"/b.yml")
	var programs []string
	for _, p := range both.Pulls.Providers.List {
		programs = append(programs, p.Program)
	}
	equal(t, "programs", programs, []string{"/bin/cat", "/bin/sh"})
	equal(t, "one file", one.Pulls.Providers.List, both.Pulls.Providers.List[1:])
	_, needRestart := both.Reloaded(one)
	equal(t, "a change", needRestart, []string{"--image-credential-provider-config"})
	equal(t, "a takeover without the flags", len(Differences(one, load(t, ""))), 2)
	refuses(t, "needs the feature gate", flags+" --feature-gates=KubeletServiceAccountTokenForCredentialProviders=false")
}

func TestBadProviders(t *testing.T) {
	good := providersHeader + shProvider
	change := func(from, to string) string { return strings.Replace(good+withToken, from, to, 1) }
	for text, want := range map[string]string{
		"":                                       "the file is empty",
		header:                                   "p.yaml:2: the file must say kind: CredentialProviderConfig",
		providersHeader:                          "names no provider",
		good + shProvider:                        `p.yaml: provider "sh": an earlier provider has the same name`,
		good + "---\n" + good:                    "would be lost: a further document",
		good + "  env: [{value: 1}]":             "providers.env.value: expected a string",
		change("sh", "../bin/sh"):                "the name must be that of a file",
		change("sh", "absent"):                   `"/bin/absent" cannot be run`,
		change("tokenA", "tokena"):               `unknown field "providers[0].tokenattributes"`,
		change("'*.test'", ""):                   "matchImages is empty",
		change("*.test", "r.test:*"):             `"r.test:*" is not of the form`,
		change("1m", "-1m"):                      "defaultCacheDuration must be set",
		change("1m", "a day"):                    `invalid duration "a day"`,
		change("Token,", "Pod,"):                 "cacheType must be Token or ServiceAccount",
		change("v1\n  m", "v2\n  m"):             "apiVersion must be",
		change("Account: true", "Account: null"): "requireServiceAccount is missing",
	} {
		refuses(t, want, providerFlags(t, "p.yaml", text))
	}
	refuses(t, "has no .json, .yaml or .yml file", providerFlags(t))
}

func TestVerification(t *testing.T) {
	const (
		policy = header + "imagePullCredentialsVerificationPolicy: "
		listed = policy + "NeverVerifyAllowlistedImages\npreloadedImagesVerificationAllowlist: "
		off    = "--feature-gates=KubeletEnsureSecretPulledImages=false"
	)
	equal(t, "the default", load(t, "").Pulls.Verification, &image.Policy{Verify: "NeverVerifyPreloadedImages"})
	equal(t, "without the gate", load(t, off).Pulls.Verification, nil)
	equal(t, "a list", load(t, "", listed+"[r.test:5000/*, r.test/app]").Pulls.Verification,
		&image.Policy{Verify: "NeverVerifyAllowlistedImages", Allowlist: []string{"r.test:5000/*", "r.test/app"}})
	refuses(t, "nothing is verified", off, policy+"AlwaysVerify")
	refuses(t, `k.yaml:3: imagePullCredentialsVerificationPolicy: "Always" is not one of`, "", policy+"Always")
	refuses(t, "the list needs", "", header+"preloadedImagesVerificationAllowlist: [app]")
	refuses(t, "no tag and no digest", "", listed+"['app:1']")
	refuses(t, "followed by /*", "", listed+"['*.test/app']")
}
