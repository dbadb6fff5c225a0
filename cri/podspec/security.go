package podspec

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

// What a container may not read, and may not write, unless its procMount is Unmasked.
var (
	maskedPaths = []string{
		"/proc/asound", "/proc/acpi", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/latency_stats",
		"/proc/timer_list", "/proc/timer_stats", "/proc/sched_debug", "/proc/scsi",
		"/sys/firmware", "/sys/devices/virtual/powercap",
	}
	readOnlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
)

func podSecurity(pod *v1.Pod) *v1.PodSecurityContext {
	return cmp.Or(pod.Spec.SecurityContext, &v1.PodSecurityContext{})
}

func ownSecurity(c *v1.Container) *v1.SecurityContext {
	return cmp.Or(c.SecurityContext, &v1.SecurityContext{})
}

func sandboxSecurity(pod *v1.Pod) *runtimeapi.LinuxSandboxSecurityContext {
	shared := podSecurity(pod)
	out := &runtimeapi.LinuxSandboxSecurityContext{
		NamespaceOptions: namespaces(pod),
		SelinuxOptions:   seLinux(shared.SELinuxOptions),
		RunAsUser:        id(shared.RunAsUser),
		// The pod's own profile need not allow what the sandbox's process does.
		Seccomp: &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_RuntimeDefault},
	}
	if out.RunAsUser != nil { // runtimes refuse a group without a user
		out.RunAsGroup = id(shared.RunAsGroup)
	}
	out.SupplementalGroups, out.SupplementalGroupsPolicy = groups(shared)
	for c := range podutil.Containers(pod) {
		out.Privileged = out.Privileged || ptr.Deref(ownSecurity(c).Privileged, false)
	}
	return out
}

func (n Node) containerSecurity(pod *v1.Pod, c *v1.Container, image *runtimeapi.Image) (*runtimeapi.LinuxContainerSecurityContext, error) {
	own, shared := ownSecurity(c), podSecurity(pod)
	out := &runtimeapi.LinuxContainerSecurityContext{
		Privileged:       ptr.Deref(own.Privileged, false),
		ReadonlyRootfs:   ptr.Deref(own.ReadOnlyRootFilesystem, false),
		NoNewPrivs:       !ptr.Deref(own.AllowPrivilegeEscalation, true),
		NamespaceOptions: namespaces(pod),
		SelinuxOptions:   seLinux(cmp.Or(own.SELinuxOptions, shared.SELinuxOptions)),
		RunAsUser:        id(cmp.Or(own.RunAsUser, shared.RunAsUser)),
		RunAsGroup:       id(cmp.Or(own.RunAsGroup, shared.RunAsGroup)),
	}
	out.SupplementalGroups, out.SupplementalGroupsPolicy = groups(shared)
	if caps := own.Capabilities; caps != nil {
		out.Capabilities = &runtimeapi.Capability{AddCapabilities: names(caps.Add), DropCapabilities: names(caps.Drop)}
	}
	if ptr.Deref(own.ProcMount, "") != v1.UnmaskedProcMount {
		out.MaskedPaths, out.ReadonlyPaths = slices.Concat(maskedPaths, n.AlsoMasked), readOnlyPaths
	}

	fromImage := out.RunAsUser == nil
	if fromImage && image.GetUid() == nil && image.GetUsername() != "" {
		out.RunAsUsername = image.GetUsername()
	} else if fromImage {
		out.RunAsUser = &runtimeapi.Int64Value{Value: image.GetUid().GetValue()}
	}
	if ptr.Deref(cmp.Or(own.RunAsNonRoot, shared.RunAsNonRoot), false) {
		if err := checkNonRoot(out, fromImage); err != nil {
			return nil, err
		}
	}

	var err error
	if out.Seccomp, err = n.seccomp(cmp.Or(own.SeccompProfile, shared.SeccompProfile)); err != nil {
		return nil, err
	}
	if p := AppArmor(pod, c); p != nil {
		out.Apparmor, err = profile("appArmorProfile", string(p.Type), p.LocalhostProfile)
	}
	return out, err
}

func checkNonRoot(s *runtimeapi.LinuxContainerSecurityContext, fromImage bool) error {
	const maxUID = 1<<31 - 1
	switch uid := s.GetRunAsUser().GetValue(); {
	case s.RunAsUsername != "":
		return fmt.Errorf("container has runAsNonRoot and image has non-numeric user (%s), which could be root: set runAsUser", s.RunAsUsername)
	case uid == 0 && fromImage:
		return errors.New("container has runAsNonRoot and image will run as root: set runAsUser")
	case uid == 0:
		return errors.New("container has runAsNonRoot and its runAsUser is 0")
	case uid < 0 || uid > maxUID: // cut to 32 bits, it could be 0
		return fmt.Errorf("container has runAsNonRoot and its user, %d, is no valid ID: set runAsUser", uid)
	}
	return nil
}

func (n Node) seccomp(asked *v1.SeccompProfile) (*runtimeapi.SecurityProfile, error) {
	switch {
	case asked == nil && n.SeccompDefault:
		return &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_RuntimeDefault}, nil
	case asked == nil:
		return &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_Unconfined}, nil
	}
	p, err := profile("seccompProfile", string(asked.Type), asked.LocalhostProfile)
	if err != nil || p.LocalhostRef == "" {
		return p, err
	}
	if !filepath.IsLocal(p.LocalhostRef) {
		return nil, fmt.Errorf("seccompProfile: localhostProfile %q leaves the node's directory of profiles", p.LocalhostRef)
	}
	p.LocalhostRef = filepath.Join(n.Layout.Root, "seccomp", p.LocalhostRef)
	return p, nil
}

// profile serves seccomp and AppArmor, whose types the API and CRI all spell alike.
func profile(field, kind string, local *string) (*runtimeapi.SecurityProfile, error) {
	number, known := runtimeapi.SecurityProfile_ProfileType_value[kind]
	if !known {
		return nil, fmt.Errorf("%s: unknown type %q", field, kind)
	}
	p := &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_ProfileType(number)}
	if p.ProfileType == runtimeapi.SecurityProfile_Localhost {
		if p.LocalhostRef = ptr.Deref(local, ""); strings.TrimSpace(p.LocalhostRef) == "" {
			return nil, fmt.Errorf("%s: type Localhost needs a localhostProfile", field)
		}
	}
	return p, nil
}

// AppArmor is the profile that a container asks for, or nil: its own field,
// else the annotation that the field replaced, else the pod's field.
func AppArmor(pod *v1.Pod, c *v1.Container) *v1.AppArmorProfile {
	if own := ownSecurity(c).AppArmorProfile; own != nil {
		return own
	}
	annotation := pod.Annotations[v1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix+c.Name]
	switch name, local := strings.CutPrefix(annotation, v1.DeprecatedAppArmorBetaProfileNamePrefix); {
	case local:
		return &v1.AppArmorProfile{Type: v1.AppArmorProfileTypeLocalhost, LocalhostProfile: &name}
	case annotation == v1.DeprecatedAppArmorBetaProfileRuntimeDefault:
		return &v1.AppArmorProfile{Type: v1.AppArmorProfileTypeRuntimeDefault}
	case annotation == v1.DeprecatedAppArmorBetaProfileNameUnconfined:
		return &v1.AppArmorProfile{Type: v1.AppArmorProfileTypeUnconfined}
	}
	return podSecurity(pod).AppArmorProfile
}

func groups(s *v1.PodSecurityContext) (ids []int64, policy runtimeapi.SupplementalGroupsPolicy) {
	if s.FSGroup != nil {
		ids = append(ids, *s.FSGroup)
	}
	if ptr.Deref(s.SupplementalGroupsPolicy, "") == v1.SupplementalGroupsPolicyStrict {
		policy = runtimeapi.SupplementalGroupsPolicy_Strict
	}
	return append(ids, s.SupplementalGroups...), policy
}

func id(n *int64) *runtimeapi.Int64Value {
	if n == nil {
		return nil
	}
	return &runtimeapi.Int64Value{Value: *n}
}

func seLinux(o *v1.SELinuxOptions) *runtimeapi.SELinuxOption {
	if o == nil {
		return nil
	}
	return &runtimeapi.SELinuxOption{User: o.User, Role: o.Role, Type: o.Type, Level: o.Level}
}

func names(capabilities []v1.Capability) (list []string) {
	for _, c := range capabilities {
		list = append(list, string(c))
	}
	return list
}
