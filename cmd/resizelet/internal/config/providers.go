package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	providerconfig "k8s.io/kubelet/config/v1"
	providerapi "k8s.io/kubelet/pkg/apis/credentialprovider/v1"
	"k8s.io/utils/ptr"
	strictjson "sigs.k8s.io/json"

	"github.com/resizelet/resizelet/actors/pod/image"
)

const (
	providerConfigFlag = "image-credential-provider-config"
	providerBinDirFlag = "image-credential-provider-bin-dir"
)

// Providers are the image credential providers, and the flags that they come from.
type Providers struct {
	Config, BinDir string
	List           []image.ProviderConfig
}

// providerVersions are those of the configuration and of the protocol alike.
var providerVersions = []string{"v1", "v1beta1", "v1alpha1"}

func isVersionOf(group, apiVersion string) bool {
	version, ok := strings.CutPrefix(apiVersion, group+"/")
	return ok && slices.Contains(providerVersions, version)
}

func (s *settings) providers(c *Command) Providers {
	p := Providers{Config: c.providerConfig, BinDir: c.providerBinDir}
	switch {
	case p.Config == "" && p.BinDir != "":
		s.ignored = append(s.ignored, "--"+providerBinDirFlag+" (it needs --"+providerConfigFlag+")")
		return Providers{}
	case p.Config == "":
		return p
	case p.BinDir == "":
		s.errs = append(s.errs, errors.New("--"+providerConfigFlag+" needs --"+providerBinDirFlag))
		return p
	}
	paths, err := providerFiles(p.Config)
	if err != nil {
		s.errs = append(s.errs, fmt.Errorf("--%s: %w", providerConfigFlag, err))
	}
	for _, path := range paths {
		entries, err := readProviders(path)
		if err != nil {
			s.errs = append(s.errs, err)
		}
		for _, entry := range entries {
			provider := image.ProviderConfig{CredentialProvider: entry, Program: filepath.Join(p.BinDir, entry.Name)}
			causes := checkProvider(provider)
			if slices.ContainsFunc(p.List, func(earlier image.ProviderConfig) bool { return earlier.Name == entry.Name }) {
				causes = append(causes, "an earlier provider has the same name")
			}
			if entry.TokenAttributes != nil && !s.gate("KubeletServiceAccountTokenForCredentialProviders") {
				causes = append(causes, "tokenAttributes needs the feature gate KubeletServiceAccountTokenForCredentialProviders")
			}
			for _, cause := range causes {
				s.errs = append(s.errs, fmt.Errorf("%s: provider %.60q: %s", path, entry.Name, cause))
			}
			p.List = append(p.List, provider)
		}
	}
	if len(p.List) == 0 && len(s.errs) == 0 {
		s.errs = append(s.errs, fmt.Errorf("--%s: %s names no provider", providerConfigFlag, p.Config))
	}
	return p
}

// providerFiles returns the path, or the configuration files directly in it.
func providerFiles(path string) (paths []string, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if !entry.IsDir() && slices.Contains([]string{".json", ".yaml", ".yml"}, filepath.Ext(entry.Name())) {
			paths = append(paths, filepath.Join(path, entry.Name()))
		}
	}
	if err == nil && len(paths) == 0 {
		err = fmt.Errorf("%s has no .json, .yaml or .yml file", path)
	}
	return paths, err
}

// readProviders refuses an unknown field, as the kubelet does: a provider that lost its
// tokenAttributes to a slip would serve every pod with the node's identity.
func readProviders(path string) ([]providerconfig.CredentialProvider, error) {
	data, err := readBounded(path)
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", providerConfigFlag, err)
	}
	f := &file{path: path, origins: map[string]string{}}
	if err := f.parse(data); err != nil {
		return nil, err
	}
	if len(f.ignored) > 0 {
		return nil, fmt.Errorf("a part of the providers' configuration would be lost: %s", f.ignored[0])
	}
	if version, _ := f.values["apiVersion"].(string); f.values["kind"] != "CredentialProviderConfig" || !isVersionOf(providerconfig.GroupName, version) {
		return nil, fmt.Errorf("%s: the file must say kind: CredentialProviderConfig and apiVersion: %s", f.where("kind"), providerconfig.SchemeGroupVersion)
	}
	text, err := json.Marshal(f.values)
	if err != nil {
		return nil, err
	}
	var config providerconfig.CredentialProviderConfig
	unknown, err := strictjson.UnmarshalStrict(text, &config, strictjson.DisallowUnknownFields)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, fmt.Errorf("%s: %s: %w", path, mismatch.Field, plainCause(err))
	}
	if err == nil && len(unknown) > 0 {
		err = unknown[0]
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return config.Providers, nil
}

// problems gathers what is wrong with one provider.
type problems []string

func (p *problems) require(ok bool, otherwise string) {
	if !ok {
		*p = append(*p, otherwise)
	}
}

func checkProvider(p image.ProviderConfig) (found problems) {
	if p.Name == "" || p.Name == "." || p.Name == ".." || strings.ContainsAny(p.Name, "/ ") {
		found = append(found, "the name must be that of a file in --"+providerBinDirFlag+", without spaces")
	} else if _, err := exec.LookPath(p.Program); err != nil {
		found = append(found, fmt.Sprintf("%q cannot be run: %v", p.Program, errors.Unwrap(err)))
	}
	found.require(isVersionOf(providerapi.GroupName, p.APIVersion), "apiVersion must be "+providerapi.SchemeGroupVersion.String()+", or its v1beta1 or v1alpha1")
	found.require(len(p.MatchImages) > 0, "matchImages is empty")
	for _, pattern := range p.MatchImages {
		_, err := url.Parse("https://" + pattern)
		found.require(err == nil, fmt.Sprintf("matchImages: %.100q is not of the form HOST[:PORT][/PATH], with * in the host alone", pattern))
	}
	found.require(p.DefaultCacheDuration != nil && p.DefaultCacheDuration.Duration >= 0, "defaultCacheDuration must be set, to 0s or more")

	token := p.TokenAttributes
	if token == nil {
		return found
	}
	found.require(p.APIVersion == providerapi.SchemeGroupVersion.String(), "tokenAttributes needs apiVersion "+providerapi.SchemeGroupVersion.String())
	found.require(token.ServiceAccountTokenAudience != "", "tokenAttributes.serviceAccountTokenAudience is missing")
	found.require(token.CacheType == providerconfig.TokenServiceAccountTokenCacheType || token.CacheType == providerconfig.ServiceAccountServiceAccountTokenCacheType,
		"tokenAttributes.cacheType must be Token or ServiceAccount")
	found.require(token.RequireServiceAccount != nil, "tokenAttributes.requireServiceAccount is missing")
	found.require(ptr.Deref(token.RequireServiceAccount, true) || len(token.RequiredServiceAccountAnnotationKeys) == 0,
		"tokenAttributes.requiredServiceAccountAnnotationKeys needs requireServiceAccount: true")
	keys := slices.Concat(token.RequiredServiceAccountAnnotationKeys, token.OptionalServiceAccountAnnotationKeys)
	for i, key := range keys {
		found.require(len(validation.IsQualifiedName(strings.ToLower(key))) == 0, fmt.Sprintf("tokenAttributes: %.100q cannot be the key of an annotation", key))
		found.require(!slices.Contains(keys[:i], key), fmt.Sprintf("tokenAttributes: the annotation %.100q is listed twice", key))
	}
	return found
}
