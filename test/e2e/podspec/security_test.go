package podspec_test

import (
	"os"
	"strconv"
	"testing"

	"github.com/resizelet/resizelet/test/cluster"
)

func procStatus(field string) string { return "awk '/^" + field + ":/ {print $2}' /proc/1/status" }

func TestUsersAndGroups(t *testing.T) {
	e := parallel(t)
	const ids = `echo $(id -u) $(id -g) / $(id -G | tr ' ' '\n' | sort -n)`
	strict := e.Create(e.pod("strict", "{securityContext: {supplementalGroups: [5], supplementalGroupsPolicy: Strict}, containers: [{image: "+namedUser+"}]}"))
	images := e.Create(e.pod("images", `
securityContext: {runAsNonRoot: true}
containers:
- {name: root}
- {name: zero, image: `+numericUser+`, securityContext: {runAsUser: 0}}
- {name: named, image: `+namedUser+`}
- {name: numeric, image: `+numericUser+`}
- {name: excused, image: `+namedUser+`, securityContext: {runAsNonRoot: false}}`))
	pod := e.Run(e.pod("users", `
securityContext: {runAsUser: 1000, runAsGroup: 2000, fsGroup: 3000, supplementalGroups: [4000]}
containers: [{name: inherits}, {name: own, securityContext: {runAsUser: 1001, runAsGroup: 2001}}]`))
	e.prints(pod, "inherits", ids, "1000 2000 / 2000 3000 4000")
	e.prints(pod, "own", ids, "1001 2001 / 2001 3000 4000")

	e.waiting(images, "root", "CreateContainerConfigError", "image will run as root")
	e.waiting(images, "zero", "CreateContainerConfigError", "runAsUser")
	e.waiting(images, "named", "CreateContainerConfigError", "non-numeric user (app)")
	images = e.running(images, "numeric", "excused")
	e.prints(images, "numeric", "id -u", "4321")
	e.prints(images, "excused", ids, "1234 1234 / 777 1234")

	if features := e.Node().Status.Features; features != nil && *features.SupplementalGroupsPolicy {
		e.prints(e.WaitReady(strict), "main", ids, "1234 1234 / 5 1234")
	} else {
		e.refused(strict, "SupplementalGroupsPolicyNotSupported", "")
	}
}

func TestGroupWithoutUser(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet asks for a sandbox that containerd refuses")
	e := parallel(t)
	pod := e.Run(e.pod("group", "{securityContext: {runAsGroup: 2000}, containers: [{image: "+numericUser+"}]}"))
	e.prints(pod, "main", "echo $(id -u) $(id -g)", "4321 2000")
}

func TestConfinement(t *testing.T) {
	e := parallel(t)
	e.Must(os.MkdirAll(cluster.RootDir+"/seccomp/own", 0o755))
	e.Must(os.WriteFile(cluster.RootDir+"/seccomp/own/no-mkdir.json",
		[]byte(`{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO"}]}`), 0o644))
	pod := e.Run(e.pod("confined", `
securityContext:
  sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "81"}, {name: kernel/shm_rmid_forced, value: "1"}, {name: net.core.somaxconn, value: "99"}]
containers:
- {name: plain}
- name: tight
  securityContext:
    capabilities: {drop: [ALL], add: [NET_ADMIN]}
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    seccompProfile: {type: RuntimeDefault}
- {name: profiled, securityContext: {seccompProfile: {type: Localhost, localhostProfile: own/no-mkdir.json}}}
- {name: privileged, securityContext: {privileged: true}}`))

	const (
		writes  = "mkdir /tmp/made 2>&1 | sed 's/.*: //'"
		filters = "awk '/^Seccomp_filters:/ {print $2}' /proc/self/status"
		masks   = "grep -c ' /proc/keys \\| /proc/sys ' /proc/mounts || true"
	)
	e.prints(pod, "plain", "cd /proc/sys; echo $(cat net/ipv4/ip_unprivileged_port_start kernel/shm_rmid_forced net/core/somaxconn)", "81 1 99")
	e.prints(pod, "plain", procStatus("CapEff"), "00000000a80425fb")
	e.prints(pod, "plain", procStatus("NoNewPrivs"), "0")
	e.prints(pod, "plain", writes, "")
	e.prints(pod, "plain", masks, "2")
	e.prints(pod, "tight", procStatus("CapEff"), "0000000000001000")
	e.prints(pod, "tight", procStatus("NoNewPrivs"), "1")
	e.prints(pod, "tight", writes, "Read-only file system")
	e.prints(pod, "profiled", writes, "Operation not permitted")
	e.prints(pod, "privileged", masks, "0")
	e.prints(pod, "privileged", "mount -t tmpfs none /tmp && echo mounted", "mounted")
	// The machine may itself run under a filter, which every container inherits.
	inherited, err := strconv.Atoi(e.Exec(pod, "plain", filters))
	e.Must(err)
	e.prints(pod, "tight", filters, strconv.Itoa(inherited+1))
}
