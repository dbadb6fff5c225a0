package selfsigned

import (
	"crypto/x509"
	"math/rand/v2"
	"testing"
	"time"
)

var quota = service{"resizelet-quota", "system"}

// world has replicas whose writes arrive late or fail, and an apiserver whose view of the caBundle lags.
type world struct {
	t      *testing.T
	random *rand.Rand
	now    time.Time

	secret        *pair
	secretVersion int
	// bundles has every version, with the time from which the slowest apiserver has it.
	bundles  []bundleVersion
	replicas []*replica
	renewals int
}

type bundleVersion struct {
	pem  []byte
	seen time.Time
}

type replica struct {
	renewal
	served *pair
	write  func()
}

func (w *world) turn(r *replica) {
	if write := r.write; write != nil {
		if r.write = nil; w.random.IntN(4) > 0 {
			write()
		}
		return
	}
	secretVersion, bundleVersions := w.secretVersion, len(w.bundles)
	bundles := [][]byte{w.bundles[bundleVersions-1].pem}
	if w.secret != nil && trusts(bundles, w.secret.Leaf) {
		r.served = w.secret
	}
	next, err := r.plan(w.now, w.secret, bundles)
	if err != nil {
		w.t.Fatal(err)
	}
	r.write = func() {
		if next.bundle != nil && len(w.bundles) == bundleVersions {
			w.bundles = append(w.bundles, bundleVersion{next.bundle, w.now.Add(4 * time.Second)})
		}
		if next.store != nil && w.secretVersion == secretVersion {
			w.secret = next.store
			w.secretVersion++
			w.renewals++
		}
	}
}

// check demands that every version of the caBundle that an apiserver may have vouches for every replica.
func (w *world) check() {
	for i := len(w.bundles) - 1; i >= 0; i-- {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(w.bundles[i].pem)
		for _, r := range w.replicas {
			if r.served == nil {
				continue
			}
			if _, err := r.served.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: quota.host(), CurrentTime: w.now}); err != nil {
				w.t.Fatalf("at %s: %v", w.now, err)
			}
		}
		if !w.bundles[i].seen.After(w.now) {
			return
		}
	}
}

func (w *world) run(turns int, longest time.Duration) {
	for range turns {
		w.now = w.now.Add(time.Duration(w.random.Int64N(int64(longest))))
		i := w.random.IntN(len(w.replicas))
		if w.random.IntN(60) == 0 {
			w.replicas[i] = &replica{renewal: renewal{service: quota}}
		}
		w.turn(w.replicas[i])
		w.check()
	}
}

func TestNoReplicaIsEverDistrusted(t *testing.T) {
	for seed := range uint64(4) {
		w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), bundles: []bundleVersion{{}}}
		for range 3 {
			w.replicas = append(w.replicas, &replica{renewal: renewal{service: quota}})
		}
		for round := 1; round <= 4; round++ {
			w.run(100, time.Second)
			w.run(60, 4*time.Minute)
			if trusted := union([][]byte{w.bundles[len(w.bundles)-1].pem}); w.renewals != round || len(trusted) != 1 {
				t.Fatalf("seed %d, round %d: %d certificates were stored, and %d are trusted", seed, round, w.renewals, len(trusted))
			}
			if round == 2 {
				w.secret = nil
				w.secretVersion++
			} else {
				w.now = w.now.AddDate(0, 9, 0)
			}
		}
	}
}

func TestACertificateThatIsOfNoUseIsReplaced(t *testing.T) {
	now := time.Now()
	expired, errExpired := quota.issue(now.AddDate(-2, 0, 0))
	misnamed, errMisnamed := service{quota.name, "other"}.issue(now)
	if errExpired != nil || errMisnamed != nil {
		t.Fatal(errExpired, errMisnamed)
	}
	for what, current := range map[string]*pair{"expired": expired, "of another namespace": misnamed} {
		r := renewal{service: quota}
		if next, err := r.plan(now, current, [][]byte{current.certPEM}); err != nil || len(union([][]byte{next.bundle})) != 2 {
			t.Errorf("%s: got %+v, %v, want a candidate in the caBundle", what, next, err)
		}
	}
}
