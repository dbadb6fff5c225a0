package ledger

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/charge"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/usagecache"
)

func team(limit int64) *usagecache.Cache {
	b := usagecache.New()
	b.SetQueue(usagecache.Queue{Name: "team", Bounds: [2][2]int64{{limit, usagecache.Unbounded}, {usagecache.Unbounded, usagecache.Unbounded}}})
	b.SetGroup(usagecache.Group{Name: types.NamespacedName{Namespace: "ns", Name: "group"}, Queue: "team"})
	return b
}

func member(name string, millicores int64) *usagecache.Pod {
	size := charge.Amount{millicores}
	return &usagecache.Pod{UID: types.UID(name), Namespace: "ns", Name: name, Group: "group", Spec: size, Charge: size}
}

const (
	worldPods  = 8
	worldLimit = 30
	worldTTL   = 20 * time.Second
)

// world is an apiserver and a node, with replicas whose watches lag at will.
type world struct {
	*rand.Rand
	now      time.Time
	pods     map[types.UID]usagecache.Pod
	history  []usagecache.Pod // the version is the position; a pod without a name is deleted
	ledger   Ledger
	replicas [3]*usagecache.Cache
	admitted []admitted
}

type admitted struct {
	Request
	deadline time.Time
}

func (w *world) write(pod usagecache.Pod) {
	pod.Version = usagecache.Version(len(w.history) + 1)
	w.history, w.pods[pod.UID] = append(w.history, pod), pod
	if pod.Name == "" {
		delete(w.pods, pod.UID)
	}
}

func (w *world) catchUp(b *usagecache.Cache, version usagecache.Version) {
	for b.Version() < min(version, usagecache.Version(len(w.history))) {
		if pod := w.history[b.Version()]; pod.Name == "" {
			b.RemovePod(pod.UID, pod.Version)
		} else {
			b.SetPod(&pod, w.now)
		}
	}
}

func (w *world) usage() (sum int64) {
	for _, pod := range w.pods {
		sum += pod.Charge[charge.CPU]
	}
	return sum
}

// round takes the reserver's steps, and lets the cache lag as far as it would.
func (w *world) round(b *usagecache.Cache, requests ...Request) (last Decision) {
	for _, request := range requests {
		w.catchUp(b, request.Pod.Version)
	}
	l := Ledger{Seen: w.ledger.Seen, Entries: maps.Clone(w.ledger.Entries)}
	l.Settle(b)
	for uid := range l.Expired(w.now) {
		l.Drop(uid, w.pods[uid].Version)
	}
	w.catchUp(b, l.Seen)
	round := NewRound("team", &l, b, w.now.Add(worldTTL))
	for _, request := range requests {
		if last = round.Decide(request); !request.DryRun && last.Outcome <= Reserved {
			w.admitted = append(w.admitted, admitted{request, w.now.Add(worldTTL)})
		}
	}
	w.ledger = l
	return last
}

func (w *world) anyPod() usagecache.Pod {
	return w.pods[slices.Sorted(maps.Keys(w.pods))[w.IntN(len(w.pods))]]
}

func (w *world) step() {
	w.now = w.now.Add(time.Second)
	b, pod := w.replicas[w.IntN(len(w.replicas))], w.anyPod()
	switch n := w.IntN(100); {
	case n < 35:
		other := w.anyPod()
		w.round(b, Request{&pod, charge.Amount{1 + w.Int64N(9)}, false}, Request{&other, charge.Amount{1 + w.Int64N(9)}, w.IntN(3) == 0})
	case n < 75 && len(w.admitted) > 0:
		i := w.IntN(len(w.admitted))
		a := w.admitted[i]
		w.admitted = slices.Delete(w.admitted, i, i+1)
		if stored := w.pods[a.Pod.UID]; stored.Version == a.Pod.Version && w.now.Before(a.deadline) {
			stored.Generation++
			stored.Spec, stored.Charge = a.Target, stored.Charge.Max(a.Target)
			w.write(stored)
		}
	case n < 90:
		pod.Charge = pod.Spec
		w.write(pod)
	case n < 99:
		w.catchUp(b, b.Version()+usagecache.Version(w.IntN(9)))
	case len(w.pods) > 4:
		w.write(usagecache.Pod{UID: pod.UID})
	}
}

func TestNoOrderOfEventsOvershootsOrLosesRoom(t *testing.T) {
	filled := 0
	const seeds = 300
	for seed := range uint64(seeds) {
		w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), pods: map[types.UID]usagecache.Pod{}}
		for i := range worldPods {
			w.write(*member(fmt.Sprint("p", i), 3))
		}
		for i := range w.replicas {
			w.replicas[i] = team(worldLimit)
			w.catchUp(w.replicas[i], worldPods)
		}
		var peak int64
		for step := range 300 {
			w.step()
			if peak = max(peak, w.usage()); peak > worldLimit {
				t.Fatalf("seed %d, step %d: the usage is %d", seed, step, peak)
			}
		}
		if peak == worldLimit {
			filled++
		}

		w.now = w.now.Add(worldTTL)
		pod := w.anyPod()
		most := pod.Charge[charge.CPU] + worldLimit - w.usage()
		for _, b := range w.replicas {
			w.catchUp(b, math.MaxUint64)
			if w.round(b, Request{&pod, charge.Amount{most}, true}).Outcome != Fits || w.round(b, Request{&pod, charge.Amount{most + 1}, true}).Outcome != Exceeds {
				t.Fatalf("seed %d: at rest, the most that fits is not %d", seed, most)
			}
		}
		if len(w.ledger.Entries) > 0 {
			t.Fatalf("seed %d: %v is left", seed, w.ledger.Entries)
		}
	}
	if filled < seeds/4 {
		t.Errorf("only %d seeds reached the limit, so the rest prove little", filled)
	}
}

func TestPodThatTheBooksLackIsChargedItsWholeTarget(t *testing.T) {
	b, pod := team(10), member("seen", 1)
	b.SetPod(pod, time.Time{})
	l := &Ledger{Entries: map[types.UID]Entry{"new": {Version: 7, Queue: "team", Target: charge.Amount{6}}}}
	decision := NewRound("team", l, b, time.Time{}).Decide(Request{Pod: pod, Target: charge.Amount{5}})
	if decision.Outcome != Exceeds || decision.Excesses[0].Free() != 3 {
		t.Errorf("got %+v, want room for 3", decision)
	}
}

func TestRefusalNamesTheTightestBoundOfEachResource(t *testing.T) {
	b, pod := team(0), member("p", 1000)
	b.SetQueue(usagecache.Queue{Name: "team", Parent: "org", Bounds: [2][2]int64{{3000, 1 << 30}}})
	b.SetQueue(usagecache.Queue{Name: "org", Bounds: [2][2]int64{{2000, 2 << 30}}})
	b.SetPod(pod, time.Time{})
	got := fmt.Sprint(NewRound("org", &Ledger{}, b, time.Time{}).Decide(Request{Pod: pod, Target: charge.Amount{4000, 3 << 30}}).Excesses)
	want := `[queue "org" has a cpu limit of 2 and a usage of 1: the pod would grow by 3, and at most 1 more would fit (2 for the whole pod) ` +
		`queue "team" has a memory limit of 1Gi and a usage of 0: the pod would grow by 3Gi, and at most 1Gi more would fit (1Gi for the whole pod)]`
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestFullLedgerFitsInAnAnnotation(t *testing.T) {
	for _, length := range []int{1, 253} {
		b, l := team(math.MaxInt64), &Ledger{Seen: math.MaxUint64}
		round := NewRound("team", l, b, time.Date(2030, 1, 1, 1, 1, 1, 123456789, time.UTC))
		for i, outcome := 0, Reserved; outcome != Full; i++ {
			pod := member(strings.Repeat("p", length), 1)
			pod.UID, pod.Version, pod.Generation = types.UID(fmt.Sprintf("%036d", i)), math.MaxUint64, math.MaxInt64
			if outcome = round.Decide(Request{Pod: pod, Target: charge.Amount{1e14, math.MaxInt64}}).Outcome; outcome != Reserved && outcome != Full {
				t.Fatalf("request %d has the outcome %d", i, outcome)
			}
		}
		if text, err := l.Encode(); err != nil || len(text) > capacity || len(l.Entries) < 400 {
			t.Errorf("%d entries take %d bytes: %v", len(l.Entries), len(text), err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`{"seen":"7","entries":{"u":{"namespace":"n","name":"p","version":"3","target":[1,2],"expires":"2030-01-01T00:00:00Z"}}}`)
	f.Add(`{"entries":{"u":{"namespace":"n","name":"../p","target":[-1,2]}}}`)
	f.Add("null")
	f.Fuzz(func(t *testing.T, text string) {
		l, err := Parse(text)
		if err != nil {
			return
		}
		for _, entry := range l.Entries {
			if min(entry.Target[0], entry.Target[1]) < 0 || strings.Contains(entry.Name, "/") {
				t.Errorf("took %+v", entry)
			}
		}
		pod := member("p", 1)
		pod.UID = ""
		if NewRound("team", &l, team(5), time.Time{}).Decide(Request{Pod: pod, Target: charge.Amount{7}}).Outcome != Exceeds {
			t.Error("a ledger made room")
		}
	})
}
