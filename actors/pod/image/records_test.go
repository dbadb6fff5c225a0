package image

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"

	"github.com/resizelet/resizelet/cri"
)

const (
	private   = "docker.io/team/private:1"
	preloaded = "docker.io/library/loaded:1"
)

// node is a runtime whose pulls a test scripts, with a puller.
type node struct {
	Objects
	*Puller
	t      *testing.T
	root   string
	images []*runtimeapi.Image
	pull   func() error
}

func newNode(t *testing.T, policy Policy) *node {
	n := &node{t: t, root: t.TempDir(), images: []*runtimeapi.Image{{Id: "loaded", RepoTags: []string{preloaded}}}}
	n.pull = func() error { n.arrive(); return nil }
	n.restart(policy)
	return n
}

func (n *node) restart(policy Policy) {
	records, err := OpenRecords(n.root, policy, slog.New(slog.DiscardHandler))
	if err != nil {
		n.t.Fatal(err)
	}
	n.Puller = NewPuller(Options{Runtime: n, Objects: n, Records: records, Sources: []CredentialSource{PullSecrets{Secret: n.Secret}}})
}

func (n *node) arrive() {
	n.images = append(n.images, &runtimeapi.Image{Id: "private", RepoTags: []string{private}})
}

func (n *node) ImageStatus(_ context.Context, spec *runtimeapi.ImageSpec) (*runtimeapi.Image, error) {
	for _, image := range n.images {
		if image.Id+":latest" == inFull(spec.Image)[len("docker.io/library/"):] || slices.Contains(image.RepoTags, inFull(spec.Image)) {
			return image, nil
		}
	}
	return nil, nil
}

func (n *node) PullImage(ctx context.Context, spec *runtimeapi.ImageSpec, _ *runtimeapi.AuthConfig, _ *runtimeapi.PodSandboxConfig) (string, error) {
	err := n.pull()
	image, _ := n.ImageStatus(ctx, spec)
	return image.GetId(), err
}

// Secret has the Secret's name for a password.
func (*node) Secret(_ context.Context, _, name string) (*v1.Secret, error) {
	return &v1.Secret{
		ObjectMeta: metav1.ObjectMeta{UID: "uid"}, Type: v1.SecretTypeDockercfg,
		Data: map[string][]byte{v1.DockerConfigKey: []byte(`{"docker.io": {"password": "` + name + `"}}`)},
	}, nil
}

func with(secret string) *v1.Pod {
	return &v1.Pod{Spec: v1.PodSpec{ImagePullSecrets: []v1.LocalObjectReference{{Name: secret}}}}
}

func (n *node) pullAs(secret, name string) error {
	_, err := n.Pull(n.t.Context(), with(secret), name, nil)
	return err
}

func (n *node) want(secret, name string, want bool) {
	n.t.Helper()
	_, err := n.Find(n.t.Context(), with(secret), name, "", "")
	if err != nil && !errors.Is(err, cri.ErrNotFound) || (err == nil) != want {
		n.t.Errorf("a pod with the secret %q asked for %s and got %v; it may run it: %t", secret, name, err, want)
	}
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

var usual = Policy{Verify: DefaultVerification}

func TestPolicies(t *testing.T) {
	for _, c := range []struct {
		policy             Policy
		private, preloaded bool
	}{
		{usual, false, true},
		{Policy{Verify: kubeletconfig.NeverVerify}, true, true},
		{Policy{Verify: kubeletconfig.AlwaysVerify}, false, false},
		{Policy{kubeletconfig.NeverVerifyAllowlistedImages, []string{"docker.io/library/loaded", "docker.io/tea/*"}}, false, true},
		{Policy{kubeletconfig.NeverVerifyAllowlistedImages, []string{"docker.io/team/*", "docker.io/library/load"}}, true, false},
	} {
		n := newNode(t, c.policy)
		n.must(n.pullAs("owner", private))
		n.restart(c.policy)
		n.want("owner", private, true)
		n.want("owner", "team/private:1", true)
		n.want("other", private, c.private)
		n.want("other", preloaded, c.preloaded)
		n.must(n.pullAs("", private))
		n.want("other", private, true)
	}
}

func TestAnImageIsPrivateHoweverItsPullEnds(t *testing.T) {
	shut := func(n *node) {
		t.Helper()
		for _, name := range []string{private, "team/private:1", "private"} { // the last is its ID
			n.want("other", name, false)
		}
	}
	for name, pull := range map[string]func(*node) error{
		"it is still under way": func(n *node) error { n.arrive(); shut(n); return nil },
		"it fails late":         func(n *node) error { n.arrive(); return errors.New("unpacking failed") },
		"it has no answer":      func(*node) error { return cri.ErrUnknownOutcome },
		"the daemon dies":       func(n *node) error { n.arrive(); n.restart(usual); shut(n); return cri.ErrUnknownOutcome },
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, usual)
			n.pull = func() error { return pull(n) }
			_ = n.pullAs("owner", private)
			n.arrive()
			shut(n)
			n.must(n.Prune(n.images, time.Now().Add(time.Hour)))
			n.restart(usual)
			shut(n)
			if left := n.opts.Records.intents; len(left) > 0 {
				t.Errorf("intents are left: %v", left)
			}
		})
	}
}

func TestAPreloadedImageOutlastsOthersPulls(t *testing.T) {
	n := newNode(t, usual)
	n.pull = func() error { n.want("", preloaded, true); return errors.New("no registry") }
	_ = n.pullAs("owner", preloaded)
	n.restart(usual)
	n.want("", preloaded, true)

	n.pull = func() error { n.images[0].RepoTags = append(n.images[0].RepoTags, private); return nil }
	n.must(n.pullAs("owner", private))
	n.want("", preloaded, true)
	n.want("", private, false)
}

func TestRecordsGoWithTheirImages(t *testing.T) {
	n := newNode(t, usual)
	n.must(n.pullAs("owner", private))
	n.must(n.Prune(nil, time.Now())) // a list from before the pull
	n.must(n.Prune(n.images, time.Now().Add(time.Hour)))
	n.want("", private, false)
	n.must(n.Prune(nil, time.Now().Add(time.Hour)))
	n.want("", private, true) // it has been loaded by hand since
}

func TestAGarbledRecordCostsOnePull(t *testing.T) {
	n := newNode(t, usual)
	n.must(n.pullAs("owner", private))
	n.must(os.WriteFile(fileFor(n.opts.Records.files.pulled, "private"), nil, 0o600))
	n.want("owner", private, false)
	n.must(n.pullAs("owner", private))
	n.want("owner", private, true)
	n.want("other", private, false)
}

func TestParallelPullsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var begun atomic.Int32
		release := make(chan struct{})
		n := &node{t: t, pull: func() error { begun.Add(1); <-release; return errors.New("no registry") }}
		n.Puller = NewPuller(Options{Runtime: n, Limits: Limits{Parallel: 3}})
		var pulls sync.WaitGroup
		for range 5 {
			pulls.Go(func() { _ = n.pullAs("", private) })
		}
		synctest.Wait()
		atOnce := begun.Load()
		close(release)
		if pulls.Wait(); atOnce != 3 || begun.Load() != 5 {
			t.Errorf("%d pulls ran at once, and %d in all", atOnce, begun.Load())
		}
	})
}
