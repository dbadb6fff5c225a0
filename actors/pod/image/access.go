package image

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/distribution/reference"
	v1 "k8s.io/api/core/v1"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
)

// Access says which pods may run an image without pulling it. The zero value admits none.
type Access = kubeletconfig.ImagePullCredentials

var allPods = Access{NodePodsAccessible: true}

// maxHolders bounds the Secrets, and the service accounts, in one Access. A pod of one
// that has been dropped pulls again.
const maxHolders = 100

// DefaultVerification is the policy of a node that names none.
const DefaultVerification = kubeletconfig.NeverVerifyPreloadedImages

// Policy says which images a pod may run without showing a right to them.
type Policy struct {
	Verify kubeletconfig.ImagePullCredentialsVerificationPolicy
	// Allowlist has names without a tag, each of which may end in /*.
	Allowlist []string
}

// exempts takes an image's name as a pod has it. preloaded means that no pull brought it.
func (p Policy) exempts(name string, preloaded bool) bool {
	switch p.Verify {
	case kubeletconfig.NeverVerify:
		return true
	case kubeletconfig.NeverVerifyPreloadedImages:
		return preloaded
	case kubeletconfig.NeverVerifyAllowlistedImages:
		name = withoutVersion(name)
		return slices.ContainsFunc(p.Allowlist, func(pattern string) bool {
			prefix, wild := strings.CutSuffix(pattern, "*")
			return name == pattern || wild && strings.HasPrefix(name, prefix)
		})
	}
	return false
}

// CheckAllowlisted says what is wrong with an entry of Policy.Allowlist.
func CheckAllowlisted(pattern string) error {
	name, wild := strings.CutSuffix(pattern, "/*")
	_, err := reference.Parse(name)
	switch {
	case name == "" || strings.ContainsAny(name, "* \t"):
		err = errors.New("it must be an image's name, or the start of one followed by /*")
	case wild:
		return nil
	case err == nil && withoutVersion(name) != name:
		err = errors.New("it can have no tag and no digest")
	}
	if err != nil {
		return fmt.Errorf("%q: %w", pattern, err)
	}
	return nil
}

// withoutVersion removes the tag and the digest, and leaves the rest as it was written.
func withoutVersion(name string) string {
	parsed, _ := reference.Parse(name)
	if named, ok := parsed.(reference.Named); ok {
		return named.Name()
	}
	return name
}

// inFull spells a name as the runtime lists it.
func inFull(name string) string {
	if full, err := reference.ParseDockerRef(name); err == nil {
		return full.String()
	}
	return name
}

func sameRepository(a, b string) bool { return withoutVersion(inFull(a)) == withoutVersion(inFull(b)) }

func sameSecret(a, b kubeletconfig.ImagePullSecret) bool {
	return a.UID == b.UID && a.Namespace == b.Namespace && a.Name == b.Name
}

// admitsSecret accepts the same login in any Secret, and any login in the same Secret.
func admitsSecret(access Access, secret kubeletconfig.ImagePullSecret) bool {
	return slices.ContainsFunc(access.KubernetesSecrets, func(known kubeletconfig.ImagePullSecret) bool {
		return known.CredentialHash == secret.CredentialHash || sameSecret(known, secret)
	})
}

func namesAccount(access Access, pod *v1.Pod) bool {
	return slices.ContainsFunc(access.KubernetesServiceAccounts, func(known kubeletconfig.ImagePullServiceAccount) bool {
		return known.Namespace == pod.Namespace && known.Name == pod.Spec.ServiceAccountName
	})
}

func accountOf(account *v1.ServiceAccount) kubeletconfig.ImagePullServiceAccount {
	return kubeletconfig.ImagePullServiceAccount{UID: string(account.UID), Namespace: account.Namespace, Name: account.Name}
}

// union admits whoever either admits.
func union(old, more Access) Access {
	if old.NodePodsAccessible || more.NodePodsAccessible {
		return allPods
	}
	return Access{
		KubernetesSecrets: withHolders(old.KubernetesSecrets, more.KubernetesSecrets, sameSecret),
		KubernetesServiceAccounts: withHolders(old.KubernetesServiceAccounts, more.KubernetesServiceAccounts,
			func(a, b kubeletconfig.ImagePullServiceAccount) bool { return a == b }),
	}
}

// withHolders puts each of more in the place of its match, or else at the end.
func withHolders[T comparable](old, more []T, match func(a, b T) bool) []T {
	all := slices.Clone(old)
	for _, holder := range more {
		if i := slices.IndexFunc(all, func(known T) bool { return match(known, holder) }); i >= 0 {
			all[i] = holder
		} else {
			all = append(all, holder)
		}
	}
	return all[max(len(all)-maxHolders, 0):]
}
