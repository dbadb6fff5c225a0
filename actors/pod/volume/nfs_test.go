package volume

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
)

// replaceMount puts a script in the place of mount(8), for machines without NFS. The
// script has the real one as $real. test/e2e/nfs has the real server and client.
func (n *node) replaceMount(script string) {
	n.t.Helper()
	program, err := exec.LookPath("mount")
	n.must(err)
	n.must(os.MkdirAll(n.dir+"/bin", 0o755))
	n.must(os.WriteFile(n.dir+"/bin/mount", []byte("#!/bin/bash\nreal="+program+"; cd "+n.dir+"\n"+script), 0o755))
	n.t.Setenv("PATH", n.dir+"/bin:"+os.Getenv("PATH"))
}

func TestNFS(t *testing.T) {
	n, data := newClaim(t)
	n.api.volume = parse[v1.PersistentVolume]("metadata: {name: pv}, spec: {claimRef: {uid: claim}, mountOptions: [hard, nfsvers=4.1], nfs: {server: 'fd00::1', path: /a b}}")
	n.replaceMount(`printf '%s|' "${@:1:$#-1}" >>calls; $real --bind data "${!#}"`)
	for volume, want := range map[string]string{
		claimVolume: "-t|nfs|-o|hard,nfsvers=4.1|--|[fd00::1]:/a b|",
		"name: v, nfs: {server: filer, path: /, readOnly: true}": "-t|nfs|-o|ro|--|filer:/|",
	} {
		n.write(n.dir+"/calls", "")
		pod := newPod("p", volume)
		pod.Spec.SecurityContext = &v1.PodSecurityContext{FSGroup: new(int64(9))}
		n.sync(pod)
		n.restart()
		n.wantFile(n.sync(pod)+"/file", "kept")
		n.wantFile(n.dir+"/calls", want)
		if m := n.mounts(pod)[0]; m.GetSelinuxRelabel() || m.GetReadonly() != strings.Contains(want, "|ro|") || !strings.Contains(m.GetHostPath(), "/volumes/kubernetes.io~nfs/") {
			t.Errorf("the container gets %v", m)
		}
		n.remove(pod)
		n.wantStat(data+"/file", "644 0:0")
	}
}

func TestNFSThatCannotBeMounted(t *testing.T) {
	for _, c := range []struct{ source, script, want string }{
		{"server: filer, path: /", "echo access denied; echo by the server >&2; exit 32", "mounting filer:/: mount: exit status 32: access denied by the server"},
		{"server: filer, path: /", "exit 0", "not set up"},
		{"server: -o, path: /", "", "is not a host's name"},
		{"server: filer, path: share", "", "must be absolute"},
	} {
		n := newNode(t)
		n.replaceMount(c.script)
		pod := newPod("p", "name: v, nfs: {"+c.source+"}")
		result, err := n.trySync(pod)
		wantError(t, err, c.want)
		if result.Ready {
			t.Errorf("%+v: a container would get an empty directory", c)
		}
		n.remove(pod)
	}
}

func TestAMountThatHangsEndsWithItsStep(t *testing.T) {
	n := newNode(t)
	n.must(unix.Mkfifo(n.dir+"/helper", 0o600))
	n.replaceMount("sleep 2147483647 >helper & wait")
	ctx, cancel := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() {
		_, err := n.Sync(ctx, Input{Pod: newPod("p", "name: v, nfs: {server: filer, path: /}")})
		failed <- err
	}()
	helper, err := os.Open(n.dir + "/helper") // returns once the helper runs
	n.must(err)
	defer func() { _ = helper.Close() }()
	cancel()
	wantError(t, <-failed, "context canceled")
	_, err = helper.Read(make([]byte, 1)) // and this once it has died
	wantError(t, err, "EOF")
}
