package takeover_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/test/cluster"
)

// fieldGates are those that 1.34 needs for the fields of fieldsSpec.
var fieldGates = []string{"EnvFiles", "ContainerStopSignals", "ClusterTrustBundle", "ClusterTrustBundleProjection", "PodCertificateRequest"}

// Any resize restarts strict, which notes the signal that stopped it.
const fieldsSpec = `
hostUsers: false
os: {name: linux}
terminationGracePeriodSeconds: 60
volumes:
- {name: data, emptyDir: {}}
- name: pki
  projected:
    sources:
    - clusterTrustBundle: {path: named.pem, name: "resizelet.test:signer:a"}
    - clusterTrustBundle: {path: selected.pem, signerName: resizelet.test/signer, labelSelector: {matchLabels: {live: "yes"}}}
    - clusterTrustBundle: {path: absent.pem, name: absent, optional: true}
    - podCertificate: {signerName: resizelet.test/signer, keyType: ED25519, credentialBundlePath: ed25519.pem}
    - podCertificate: {signerName: resizelet.test/signer, keyType: RSA3072, credentialBundlePath: rsa.pem}
    - podCertificate: {signerName: resizelet.test/signer, keyType: ECDSAP384, keyPath: ecdsa.key, certificateChainPath: ecdsa.crt}
initContainers:
- name: setup
  command: [sh, -c, 'printf "# settings\nOTHER=1\nWORD=two words\n" >/data/env']
containers:
- name: main
  securityContext: {procMount: Unmasked}
- name: strict
  command: [sh, -c, 'for s in USR1 TERM; do trap "echo $s >>/data/signals; exit 0" $s; done; touch /dev/trapped; sleep 2147483647 & wait']
  lifecycle: {stopSignal: SIGUSR1}
  resizePolicy: [{resourceName: cpu, restartPolicy: RestartContainer}]
  env:
  - {name: WORD, valueFrom: {fileKeyRef: {volumeName: data, path: env, key: WORD}}}
  - {name: NONE, valueFrom: {fileKeyRef: {volumeName: data, path: env, key: NONE, optional: true}}}
  - {name: BOTH, value: "$(WORD) $(NONE)"}
`

type fields struct {
	rig
	pods []*v1.Pod
	turn int64
}

func TestNewerPodFieldsThereAndBack(t *testing.T) {
	r := &fields{rig: newRig(t)}
	r.config = cluster.Config{"featureGates": cluster.FeatureGates(fieldGates...)}
	// A user namespace may mount a /proc only while one is mounted with nothing over it, and the cluster's has its masks.
	proc := r.TempDir()
	r.Must(unix.Mount("proc", proc, "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""))
	t.Cleanup(func() { r.Must(unix.Unmount(proc, unix.MNT_DETACH)) })
	first, second, third := anchor(), anchor(), anchor()
	r.bundle("a", "yes", first)
	r.bundle("b", "yes", first+second)
	r.bundle("c", "no", third)

	r.start(cluster.Kubelet)
	theirs := r.run("theirs")
	reference, mapping, files := r.look(theirs), r.mapping(theirs), r.Exec(theirs, "main", "cat /pki/ed25519.pem /pki/rsa.pem")
	if want := "two words $(NONE)"; !strings.Contains(reference, want) {
		t.Fatalf("the kubelet's pod does not see %q:\n%s", want, reference)
	}
	r.StopAgent()
	// One certificate is past half of its life by the time of the takeover.
	aged := issue(r.Env, r.credential(theirs, "ecdsa.crt", "ecdsa.key").Leaf.PublicKey, time.Now().Add(-90*time.Minute))
	r.Must(os.WriteFile(r.onHost(theirs, "volumes/kubernetes.io~projected/pki/ecdsa.crt"), []byte(aged), 0))
	requests := sign(r.Env)

	r.start(cluster.Resizelet)
	r.Eventually("a new certificate", func() error {
		if sign(r.Env); r.Exec(theirs, "main", "cat /pki/ecdsa.crt") == strings.TrimSpace(aged) {
			return errors.New("the pod has the old one")
		}
		return nil
	})
	if n := sign(r.Env) - requests; n != 1 || r.Exec(theirs, "main", "cat /pki/ed25519.pem /pki/rsa.pem") != files {
		t.Errorf("the takeover made %d requests, and should have replaced only the certificate that was due", n)
	}
	ours := r.run("ours")
	mappings := []string{mapping, r.mapping(ours)}
	if mappings[0] == mappings[1] {
		t.Errorf("both pods have the IDs %s", mapping)
	}
	carryOn := func(anchors ...string) {
		t.Helper()
		r.resize()
		for i, pod := range r.pods {
			if diff := cmp.Diff(reference, r.look(pod)); diff != "" {
				t.Errorf("%s sees (-under the kubelet +in turn %d):\n%s", pod.Name, r.turn, diff)
			}
			if got := r.mapping(pod); got != mappings[i] {
				t.Errorf("the IDs of %s went from %s to %s", pod.Name, mappings[i], got)
			}
			r.wantAnchors(pod, "named.pem", first)
			r.wantAnchors(pod, "selected.pem", anchors...)
			for _, pair := range [][2]string{{"ed25519.pem", "ed25519.pem"}, {"rsa.pem", "rsa.pem"}, {"ecdsa.crt", "ecdsa.key"}} {
				r.credential(pod, pair[0], pair[1])
			}
		}
	}
	carryOn(first, second)
	r.bundle("c", "yes", third)
	r.wantAnchors(ours, "selected.pem", first, second, third)
	r.denied()

	r.StopAgent()
	r.start(cluster.Kubelet)
	carryOn(first, second, third)
}

func anchor() string { return string(cluster.NewAuthority("anchor").Cert) }

func (r *fields) bundle(name, live, anchors string) {
	r.Apply(fmt.Sprintf(`{apiVersion: certificates.k8s.io/v1beta1, kind: ClusterTrustBundle,
  metadata: {name: "resizelet.test:signer:%s", labels: {live: %q}}, spec: {signerName: %s, trustBundle: %q}}`, name, live, signerName, anchors))
}

func (r *fields) newPod(name, spec string) *v1.Pod {
	pod := cluster.Pod(name)
	r.Must(yaml.UnmarshalStrict([]byte(spec), &pod.Spec))
	for _, list := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range list {
			c, usual := &list[i], cluster.Container("", cluster.Idle, "cpu=10m:500m memory=16Mi:64Mi")
			c.Image, c.ImagePullPolicy, c.Resources = usual.Image, usual.ImagePullPolicy, usual.Resources
			c.VolumeMounts = []v1.VolumeMount{{Name: "data", MountPath: "/data"}, {Name: "pki", MountPath: "/pki"}}
			if c.Command == nil {
				c.Command, c.Args = usual.Command, usual.Args
			}
		}
	}
	return pod
}

// await plays the signer until the pod is as wanted.
func (r *fields) await(pod *v1.Pod, what string, done func(*v1.Pod) bool) *v1.Pod {
	r.t.Helper()
	r.Eventually(pod.Name+" to be "+what, func() error {
		if sign(r.Env); !done(r.Get(pod)) {
			return errors.New("it is not")
		}
		return nil
	})
	return r.Get(pod)
}

func (r *fields) run(name string) *v1.Pod {
	pod := r.await(r.Create(r.newPod(name, fieldsSpec)), "ready", ready)
	r.pods = append(r.pods, pod)
	return pod
}

// resize changes main in place, and restarts strict.
func (r *fields) resize() {
	r.t.Helper()
	r.turn++
	for _, pod := range r.pods {
		r.Exec(pod, "strict", "until [ -e /dev/trapped ]; do sleep 0.1; done")
		r.Resize(pod, cluster.Sizes{"main": fmt.Sprintf("memory=:%dMi", 64+r.turn), "strict": fmt.Sprintf("cpu=%dm:", 10+r.turn)})
	}
	for i, before := range r.pods {
		pod := r.await(before, "resized", func(p *v1.Pod) bool {
			return cluster.Settled(p) && ready(p) && cluster.Status(p, "strict").RestartCount == int32(r.turn)
		})
		if got := r.ContainerCgroup(pod, "main").Limits().Memory; got != (64+r.turn)<<20 || cluster.Status(pod, "main").ContainerID != cluster.Status(before, "main").ContainerID {
			r.t.Errorf("main of %s has a limit of %d, and has restarted %d times", pod.Name, got, cluster.Status(pod, "main").RestartCount)
		}
		if got := r.Exec(pod, "main", "cat /data/signals; rm /data/signals"); got != "USR1" {
			r.t.Errorf("strict of %s was stopped by %q", pod.Name, got)
		}
		r.pods[i] = pod
	}
}

// look is all that should be alike in every pod of fieldsSpec.
func (r *fields) look(pod *v1.Pod) string {
	const script = `id; echo "$BOTH"; grep -c ' /proc/' /proc/mounts; stat -Lc '%n %u:%g %a' /data/env /etc/hosts /dev/termination-log /pki/*; wc -c /pki/absent.pem`
	seen := r.Exec(pod, "main", script) + "\n" + r.Exec(pod, "strict", script)
	for _, s := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if s.StopSignal != nil {
			seen += fmt.Sprintf("\n%s stops on %s", s.Name, *s.StopSignal)
		}
	}
	return seen
}

// mapping is the pod's range of IDs, which all of its containers must have, for users and groups.
func (r *fields) mapping(pod *v1.Pod) string {
	r.t.Helper()
	const script = "cat /proc/self/uid_map /proc/self/gid_map"
	words := strings.Fields(r.Exec(pod, "main", script) + " " + r.Exec(pod, "strict", script))
	if !slices.Equal(words, slices.Repeat([]string{"0", words[1], "65536"}, 4)) || words[1] == "0" {
		r.t.Fatalf("%s has the mappings %q", pod.Name, words)
	}
	return words[1]
}

func (r *fields) onHost(pod *v1.Pod, path string) string {
	return filepath.Join(cluster.RootDir, "pods", string(pod.UID), path)
}

// credential fails unless the certificate is for the key. One command reads both, from one version of the volume.
func (r *fields) credential(pod *v1.Pod, chain, key string) (pair tls.Certificate) {
	r.t.Helper()
	r.Eventually("a credential in "+chain, func() error {
		text, err := r.TryExec(pod, "main", "cd /pki/..data && cat "+chain+" "+key)
		if err == nil {
			pair, err = tls.X509KeyPair([]byte(text), []byte(text))
		}
		return err
	})
	return pair
}

func (r *fields) wantAnchors(pod *v1.Pod, file string, want ...string) {
	r.t.Helper()
	r.Eventually("the anchors in "+file, func() error {
		got := r.Exec(pod, "main", "cat /pki/"+file) + "\n"
		if len(got) != len(strings.Join(want, "")) || slices.ContainsFunc(want, func(anchor string) bool { return !strings.Contains(got, anchor) }) {
			return fmt.Errorf("want %d, got:\n%s", len(want), got)
		}
		return nil
	})
}

// denied checks that a pod does not start without its certificate, and says why.
func (r *fields) denied() {
	pod := r.Create(r.newPod("denied", `
containers: [{name: main}]
volumes:
- {name: data, emptyDir: {}}
- {name: pki, projected: {sources: [{podCertificate: {signerName: `+denyingSigner+`, keyType: ECDSAP256, credentialBundlePath: c}}]}}`))
	r.await(pod, "told", func(p *v1.Pod) bool {
		return slices.ContainsFunc(r.Events(p), func(e v1.Event) bool { return strings.Contains(e.Message, "Denied by the signer") })
	})
	if n := len(r.Sandboxes(pod)); n > 0 {
		r.t.Errorf("the pod has %d sandboxes", n)
	}
	r.Delete(pod)
}
