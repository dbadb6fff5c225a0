package config

import (
	"cmp"

	kubeletconfig "k8s.io/kubelet/config/v1beta1"

	"github.com/resizelet/resizelet/actors/pod/image"
)

type Pulls struct {
	Rate
	// Parallel is how many may run at once.
	Parallel  int
	Providers Providers
	// Verification is nil where pulls are not recorded, and every pod may run every image.
	Verification *image.Policy
}

// defaultParallelPulls is enough that a few slow pulls hold up no other, and few enough
// that a node's worth of new pods does not swamp its disk.
const defaultParallelPulls = 10

// pulls runs pulls side by side unless a file or flag asks otherwise: under the
// kubelet's default, one slow pull holds up every other pod.
func (s *settings) pulls(c *Command) Pulls {
	p := Pulls{
		Rate:      Rate{QPS: atLeast(s, "registryPullQPS", *s.RegistryPullQPS, 0), Burst: atLeast(s, "registryBurst", s.RegistryBurst, 0)},
		Providers: s.providers(c), Verification: s.verification(),
	}
	if s.MaxParallelImagePulls != nil {
		p.Parallel = int(atLeast(s, "maxParallelImagePulls", *s.MaxParallelImagePulls, 1))
	}
	if *s.SerializeImagePulls && s.origins["serializeImagePulls"] != "" {
		s.require(p.Parallel <= 1, "maxParallelImagePulls", "the value cannot be above 1 while serializeImagePulls is true")
		p.Parallel = 1
	}
	*s.SerializeImagePulls = p.Parallel == 1
	p.Parallel = cmp.Or(p.Parallel, defaultParallelPulls)
	return p
}

func (s *settings) verification() *image.Policy {
	const path, listPath = "imagePullCredentialsVerificationPolicy", "preloadedImagesVerificationAllowlist"
	policy := &image.Policy{
		Verify: oneOf(s, path, cmp.Or(s.ImagePullCredentialsVerificationPolicy, image.DefaultVerification), kubeletconfig.NeverVerify,
			kubeletconfig.NeverVerifyPreloadedImages, kubeletconfig.NeverVerifyAllowlistedImages, kubeletconfig.AlwaysVerify),
		Allowlist: s.PreloadedImagesVerificationAllowlist,
	}
	s.require(len(policy.Allowlist) == 0 || policy.Verify == kubeletconfig.NeverVerifyAllowlistedImages, listPath,
		"the list needs "+path+": "+string(kubeletconfig.NeverVerifyAllowlistedImages))
	for _, pattern := range policy.Allowlist {
		s.check(listPath, image.CheckAllowlisted(pattern))
	}
	if s.gate("KubeletEnsureSecretPulledImages") {
		return policy
	}
	s.require(s.ImagePullCredentialsVerificationPolicy == "" || policy.Verify == kubeletconfig.NeverVerify, path,
		"nothing is verified while the feature gate KubeletEnsureSecretPulledImages is false")
	return nil
}
