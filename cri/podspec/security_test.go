package podspec

import (
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/paths"
)

func TestRunAsNonRoot(t *testing.T) {
	uid := func(n int64) *runtimeapi.Image { return &runtimeapi.Image{Uid: &runtimeapi.Int64Value{Value: n}} }
	for _, c := range []struct {
		own   string
		image *runtimeapi.Image
		err   string
	}{
		{"", uid(1), ""},
		{"", uid(0), "will run as root"},
		{"", &runtimeapi.Image{}, "will run as root"},
		{"", &runtimeapi.Image{Username: "app"}, "non-numeric user (app)"},
		{"", uid(1 << 32), "no valid ID"},
		{"runAsUser: 0", uid(1), "runAsUser is 0"},
		{"runAsUser: 1", uid(0), ""},
		{"runAsNonRoot: false", uid(0), ""},
	} {
		pod, main := parse(t, "{securityContext: {runAsNonRoot: true}, containers: [{securityContext: {"+c.own+"}}]}")
		_, err := Node{}.containerSecurity(pod, main, c.image)
		if (err == nil) != (c.err == "") || !strings.Contains(text(err), c.err) {
			t.Errorf("{%s} in image %v gave %v, want %q", c.own, c.image, err, c.err)
		}
	}
}

func TestProfiles(t *testing.T) {
	type profile = runtimeapi.SecurityProfile
	node := Node{Layout: paths.Layout{Root: "/root"}, SeccompDefault: true}
	standard, unconfined := &profile{ProfileType: runtimeapi.SecurityProfile_RuntimeDefault}, &profile{ProfileType: runtimeapi.SecurityProfile_Unconfined}
	local := func(ref string) *profile {
		return &profile{ProfileType: runtimeapi.SecurityProfile_Localhost, LocalhostRef: ref}
	}
	const shared = "securityContext: {seccompProfile: {type: Localhost, localhostProfile: a/b.json}, appArmorProfile: {type: RuntimeDefault}}\n"
	for _, c := range []struct {
		spec, annotation  string
		seccomp, appArmor *profile
	}{
		{"", "", standard, nil},
		{shared, "", local("/root/seccomp/a/b.json"), standard},
		{shared, "localhost/tight", local("/root/seccomp/a/b.json"), local("tight")},
		{shared + "containers: [{name: main, securityContext: {seccompProfile: {type: Unconfined}, appArmorProfile: {type: Unconfined}}}]", "localhost/tight", unconfined, unconfined},
	} {
		pod, main := parse(t, c.spec)
		pod.Annotations = map[string]string{"container.apparmor.security.beta.kubernetes.io/main": c.annotation}
		got, err := node.containerSecurity(pod, main, nil)
		same(t, "error", text(err), "")
		same(t, "seccomp", got.GetSeccomp(), c.seccomp)
		same(t, "AppArmor", got.GetApparmor(), c.appArmor)
	}

	// No apiserver has validated a static pod.
	for _, bad := range []string{"{type: Localhost}", "{type: Localhost, localhostProfile: ../../etc/x}", "{type: Strict}"} {
		pod, main := parse(t, "securityContext: {seccompProfile: "+bad+"}")
		if _, err := node.containerSecurity(pod, main, nil); !strings.HasPrefix(text(err), "seccompProfile: ") {
			t.Errorf("%s gave %v", bad, err)
		}
	}
}
