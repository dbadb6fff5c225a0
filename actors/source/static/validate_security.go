package static

import (
	"math"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// sysctlWord is one of the parts of a sysctl's name, which dots or slashes join.
var sysctlWord = regexp.MustCompile(`^[a-z0-9]([\w-]*[a-z0-9])?$`)

func (c *checker) podSecurity(at *field.Path) {
	c.forbid(c.spec.HostPID && ptr.Deref(c.spec.ShareProcessNamespace, false), at.Child("shareProcessNamespace"), "the pod has hostPID")
	s, at := c.spec.SecurityContext, at.Child("securityContext")
	c.id(at.Child("runAsUser"), s.RunAsUser)
	c.id(at.Child("runAsGroup"), s.RunAsGroup)
	c.id(at.Child("fsGroup"), s.FSGroup)
	for i, group := range s.SupplementalGroups {
		c.id(at.Child("supplementalGroups").Index(i), &group)
	}
	oneOfIfSet(c, at.Child("fsGroupChangePolicy"), s.FSGroupChangePolicy, v1.FSGroupChangeAlways, v1.FSGroupChangeOnRootMismatch)
	oneOfIfSet(c, at.Child("supplementalGroupsPolicy"), s.SupplementalGroupsPolicy, v1.SupplementalGroupsPolicyMerge, v1.SupplementalGroupsPolicyStrict)
	c.profiles(at, s.SeccompProfile, s.AppArmorProfile)

	named := map[string]bool{}
	for i, sysctl := range s.Sysctls {
		at := at.Child("sysctls").Index(i).Child("name")
		words := strings.Split(strings.ReplaceAll(sysctl.Name, "/", "."), ".")
		if slices.ContainsFunc(words, func(word string) bool { return !sysctlWord.MatchString(word) }) {
			c.invalid(at, sysctl.Name, "must be a name such as net.core.somaxconn")
		}
		unique(c, at, sysctl.Name, named)
	}
}

func (c *checker) containerSecurity(at *field.Path, container *v1.Container) {
	s := container.SecurityContext
	if s == nil {
		return
	}
	c.id(at.Child("runAsUser"), s.RunAsUser)
	c.id(at.Child("runAsGroup"), s.RunAsGroup)
	c.profiles(at, s.SeccompProfile, s.AppArmorProfile)
	oneOfIfSet(c, at.Child("procMount"), s.ProcMount, v1.DefaultProcMount, v1.UnmaskedProcMount)
	c.forbid(ptr.Deref(s.ProcMount, "") == v1.UnmaskedProcMount && ptr.Deref(c.spec.HostUsers, true), at.Child("procMount"), "Unmasked needs hostUsers: false")
	escalates := privileged(container) || s.Capabilities != nil && slices.Contains(s.Capabilities.Add, "CAP_SYS_ADMIN")
	c.forbid(escalates && !ptr.Deref(s.AllowPrivilegeEscalation, true),
		at.Child("allowPrivilegeEscalation"), "cannot be false with privileged or CAP_SYS_ADMIN")
}

func privileged(c *v1.Container) bool {
	return c.SecurityContext != nil && ptr.Deref(c.SecurityContext.Privileged, false)
}

// id checks a user or group ID.
func (c *checker) id(at *field.Path, id *int64) { within(c, at, id, 0, math.MaxInt32) }

func (c *checker) profiles(at *field.Path, seccomp *v1.SeccompProfile, appArmor *v1.AppArmorProfile) {
	if seccomp != nil {
		at := at.Child("seccompProfile")
		c.profile(at, string(seccomp.Type), seccomp.LocalhostProfile)
		c.beneath(at.Child("localhostProfile"), ptr.Deref(seccomp.LocalhostProfile, ""))
	}
	if appArmor != nil {
		c.profile(at.Child("appArmorProfile"), string(appArmor.Type), appArmor.LocalhostProfile)
	}
}

// profile checks a seccomp or AppArmor profile, whose types are spelt alike.
func (c *checker) profile(at *field.Path, kind string, localhostProfile *string) {
	oneOf(c, at.Child("type"), kind, "RuntimeDefault", "Unconfined", "Localhost")
	c.forbid((kind == "Localhost") != (localhostProfile != nil), at.Child("localhostProfile"), "the type Localhost needs it, and no other takes it")
}
