package ledger_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

// desk plays the allocator's loop and the pods' actors.
type desk struct {
	testing.TB
	book    *ledger.Ledger
	now     time.Time
	diskErr error
	claims  map[types.UID]ledger.Request
	answers map[types.UID]ledger.Decision
	stored  map[types.UID]*record.Allocation
}

const criticalPriority = 1000

func cpu(millicores int64) v1.ResourceList {
	return v1.ResourceList{v1.ResourceCPU: *resource.NewMilliQuantity(millicores, resource.DecimalSI)}
}

func node(millicores int64) v1.ResourceList {
	list := cpu(millicores)
	list[v1.ResourcePods] = resource.MustParse("5000")
	return list
}

func newDesk(tb testing.TB, millicores int64) *desk {
	return &desk{
		TB: tb, now: time.Unix(1000, 0), claims: map[types.UID]ledger.Request{}, answers: map[types.UID]ledger.Decision{}, stored: map[types.UID]*record.Allocation{},
		book: ledger.New(node(millicores), func(pod *v1.Pod) bool { return pod.Spec.Priority != nil && *pod.Spec.Priority >= criticalPriority }),
	}
}

func (d *desk) turn() {
	d.now = d.now.Add(time.Millisecond)
	d.book.Decide(d.now)
	changes := d.book.Begin()
	if changes == nil {
		return
	}
	for _, c := range changes {
		if d.diskErr == nil {
			d.stored[c.UID] = c.Allocation
		}
	}
	for _, notice := range d.book.End(d.diskErr) {
		d.answers[notice.UID] = notice.Decision
	}
}

func (d *desk) wait(length time.Duration) {
	d.now = d.now.Add(length)
	d.turn()
}

func (d *desk) send(uid types.UID, change func(*ledger.Request)) {
	claim := d.claims[uid]
	claim.Grant = d.answers[uid].Grant
	change(&claim)
	d.claims[uid] = claim
	d.book.Submit(uid, claim, d.now)
	d.turn()
}

// ask is a new pod or a patch. What the pod holds stays in force.
func (d *desk) ask(uid types.UID, millicores int64, shape ...func(*v1.Pod)) {
	d.send(uid, func(c *ledger.Request) {
		pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: uid}, Spec: v1.PodSpec{Containers: []v1.Container{{Name: "main"}}}}
		if c.Spec != nil {
			pod = c.Spec.DeepCopy()
		}
		pod.Generation++
		pod.Spec.Containers[0].Resources.Requests = cpu(millicores)
		for _, apply := range shape {
			apply(pod)
		}
		c.ID, c.Spec, c.Desired, c.Actuated = c.ID+1, pod, resources.Of(pod), d.book.Reserved(uid)
	})
}

// apply says that the pod's grant is in force.
func (d *desk) apply(uid types.UID) {
	d.send(uid, func(c *ledger.Request) { c.Actuated = c.Grant.Sizes.Total().Requests() })
}

func (d *desk) reach(uid types.UID, stage ledger.Stage) {
	d.send(uid, func(c *ledger.Request) { c.Stage = stage })
}

func (d *desk) expect(uid types.UID, verdict ledger.AdmitResult, hold int64) {
	d.Helper()
	if got, holds := d.answers[uid], d.book.Reserved(uid)[resources.CPU]; got.Result != verdict || holds != hold {
		d.Fatalf("%s has verdict %d (%s) and holds %dm, want %d and %dm", uid, got.Result, got.Message, holds, verdict, hold)
	}
}

func (d *desk) expectMessage(uid types.UID, want string) {
	d.Helper()
	if got := d.answers[uid].Message; got != want {
		d.Errorf("%s is told %q, want %q", uid, got, want)
	}
}

func priority(n int32) func(*v1.Pod) { return func(pod *v1.Pod) { pod.Spec.Priority = &n } }

func guaranteed(pod *v1.Pod) { pod.Status.QOSClass = v1.PodQOSGuaranteed }

func TestRoomIsHandedOnOnlyOnceAShrinkIsInForce(t *testing.T) {
	d := newDesk(t, 1000)
	d.ask("a", 800)
	d.ask("b", 100)
	d.ask("b", 600)
	d.expect("b", ledger.Deferred, 100)
	d.expectMessage("b", "Node didn't have enough resource: cpu, requested: 600, used: 800, capacity: 1000")
	d.ask("a", 200)
	d.expect("a", ledger.Granted, 800)
	d.expect("b", ledger.Deferred, 100)
	d.apply("a")
	d.expect("b", ledger.Granted, 600)
	if held := d.stored["a"].ReservedCPU; held != 200 {
		t.Errorf("the disk has handed on room of which a still holds %dm", held)
	}
}

func TestAReleaseUnderAnOlderGrantFreesNothing(t *testing.T) {
	d := newDesk(t, 1000)
	d.ask("a", 100)
	first := d.answers["a"].Grant
	d.ask("a", 900)
	d.ask("a", 100)
	d.send("a", func(c *ledger.Request) { c.Grant, c.Actuated = first, resources.Requests{resources.CPU: 100} })
	d.expect("a", ledger.Granted, 900) // its actor may yet act on the grant in between
}

func TestInfeasibleIsJudgedAgainWhenTheNodeChanges(t *testing.T) {
	d := newDesk(t, 1000)
	d.ask("a", 500)
	d.ask("a", 1500)
	d.expect("a", ledger.Infeasible, 500)
	d.expectMessage("a", "Node didn't have enough capacity: cpu, requested: 1500, capacity: 1000")
	d.book.SetAllocatable(node(2000))
	d.turn()
	d.expect("a", ledger.Granted, 1500)

	d.book.SetAllocatable(node(100))
	d.ask("a", 1400)
	d.expect("a", ledger.Granted, 1500) // it raises no request
}

func TestWaitingOrder(t *testing.T) {
	d := newDesk(t, 1000)
	d.ask("hog", 500)
	for _, uid := range []types.UID{"late", "early", "guaranteed", "important", "huge"} {
		d.ask(uid, 100, func(pod *v1.Pod) {
			if uid == "guaranteed" {
				guaranteed(pod)
			}
			priority(map[types.UID]int32{"important": 1, "huge": 2}[uid])(pod)
		})
	}
	for _, uid := range []types.UID{"early", "late", "guaranteed", "important", "early"} { // to ask again keeps one's place
		d.ask(uid, 200)
	}
	d.ask("huge", 900) // first in line, and in nobody's way

	order := []types.UID{"important", "guaranteed", "early", "late"}
	for i := range order {
		d.ask("hog", int64(400-100*i))
		d.apply("hog")
		d.expect(order[i], ledger.Granted, 200)
		for _, behind := range order[i+1:] {
			d.expect(behind, ledger.Deferred, 100)
		}
	}
}

func TestTheOrderSurvivesARestart(t *testing.T) {
	before := newDesk(t, 1000)
	before.ask("hog", 800)
	before.ask("second", 100)
	before.ask("first", 100)
	before.ask("first", 600)
	before.ask("second", 600)

	d := newDesk(t, 1500)
	for uid, stored := range before.stored {
		d.claims[uid] = d.book.Restore(before.claims[uid].Spec, *stored)
		d.answers[uid] = ledger.Decision{Grant: d.claims[uid].Grant}
	}
	d.ask("second", 600) // its actor wakes first
	d.ask("first", 600)
	d.expect("first", ledger.Granted, 600)
	d.expect("second", ledger.Deferred, 100)
}

func TestATerminatingPodGetsNoMore(t *testing.T) {
	d := newDesk(t, 1000)
	d.ask("a", 100)
	d.reach("a", ledger.Leaving)
	d.ask("a", 200)
	d.expect("a", ledger.Deferred, 100)
	d.ask("a", 2000)
	d.expect("a", ledger.Infeasible, 100)
}

func TestANewPodWaitsOnlyForRoomThatIsOnItsWay(t *testing.T) {
	d := newDesk(t, 1000)
	d.ask("old", 800)
	d.ask("refused", 500)
	d.wait(time.Second)
	d.expect("refused", ledger.Rejected, 0)
	if reason := d.answers["refused"].Reason; reason != "OutOfcpu" {
		t.Errorf("the reason is %q", reason)
	}

	d.reach("old", ledger.Leaving)
	d.ask("tired", 500)
	d.wait(50 * time.Second)
	d.expect("tired", ledger.Undecided, 0)
	d.ask("lucky", 500)
	d.wait(20 * time.Second)
	d.expect("tired", ledger.Rejected, 0)
	d.reach("old", ledger.Finished)
	d.expect("lucky", ledger.Granted, 500)
}

func TestACriticalPodDisplacesNoMoreThanItMust(t *testing.T) {
	d := newDesk(t, 1000)
	d.ask("guaranteed", 400, guaranteed)
	d.ask("burstable", 400)
	d.ask("critical", 500, priority(criticalPriority))
	d.wait(time.Hour)
	if !d.answers["burstable"].Preempted || d.answers["guaranteed"].Preempted {
		t.Fatalf("the answers are %+v", d.answers)
	}
	d.reach("burstable", ledger.Finished)
	d.expect("critical", ledger.Granted, 500)
}

func TestACriticalPodDoesNotWaitForEverOnAShrink(t *testing.T) {
	d := newDesk(t, 1000)
	d.ask("shrinking", 800)
	d.ask("shrinking", 200)
	d.ask("critical", 500, priority(criticalPriority))
	d.wait(30 * time.Second)
	if d.answers["shrinking"].Preempted {
		t.Fatal("the shrink was given no time")
	}
	d.wait(time.Hour)
	if !d.answers["shrinking"].Preempted {
		t.Fatalf("the answers are %+v", d.answers)
	}
	d.reach("shrinking", ledger.Finished)
	d.expect("critical", ledger.Granted, 500)
}

func TestAHostPortIsGivenOutOnce(t *testing.T) {
	port := func(ip string, protocol v1.Protocol) func(*v1.Pod) {
		return func(pod *v1.Pod) {
			pod.Spec.Containers[0].Ports = []v1.ContainerPort{{HostPort: 80, HostIP: ip, Protocol: protocol}}
		}
	}
	d := newDesk(t, 1000)
	d.ask("first", 1, port("127.0.0.1", ""))
	d.ask("other address", 1, port("127.0.0.2", v1.ProtocolTCP))
	d.ask("udp", 1, port("", v1.ProtocolUDP))
	d.ask("everywhere", 1, port("", v1.ProtocolTCP))
	d.wait(time.Second)
	d.expect("other address", ledger.Granted, 1)
	d.expect("udp", ledger.Granted, 1)
	d.expect("everywhere", ledger.Rejected, 0)
}

func TestNothingIsGrantedThatIsNotStored(t *testing.T) {
	d := newDesk(t, 1000)
	d.ask("a", 100)
	old := d.answers["a"].Grant
	d.diskErr = errors.New("disk full")
	d.ask("a", 200)
	d.expect("a", ledger.Unstored, 200)
	d.expectMessage("a", "The node cannot store the allocation: disk full")
	if d.answers["a"].Grant != old {
		t.Fatal("it was told of the grant")
	}
	d.diskErr = nil
	d.turn()
	d.expect("a", ledger.Granted, 200)
}

func TestNoResizeWaitsForRoomThatIsFree(t *testing.T) {
	for seed := range uint64(100) {
		random, d := rand.New(rand.NewPCG(seed, 0)), newDesk(t, 1000)
		uids := []types.UID{"a", "b", "c", "d", "e", "f"}
		for _, uid := range uids {
			d.ask(uid, 100)
		}
		for step := range 100 {
			switch i := random.IntN(len(uids)); random.IntN(20) {
			case 0:
				d.reach(uids[i], ledger.Gone)
				uids[i] = types.UID(fmt.Sprint(step))
				d.ask(uids[i], 0)
			case 1:
				d.book.SetAllocatable(node(500 + random.Int64N(1000)))
				d.turn()
			case 2, 3, 4, 5, 6, 7, 8, 9:
				d.apply(uids[i])
			default:
				d.ask(uids[i], random.Int64N(12)*100)
			}
			room, _ := d.book.Totals()
			for _, w := range d.book.Queue() {
				feasible := resources.Of(w.Pod).Total().Requests().Within(room)
				if w.Lacks == (resources.Requests{}) || feasible != (w.Result == ledger.Deferred) {
					t.Fatalf("seed %d, step %d: %s waits with verdict %d and lacks %v", seed, step, w.Pod.UID, w.Result, w.Lacks)
				}
			}
		}
	}
}

// BenchmarkResize grows and shrinks one pod, which frees too little for those that wait.
func BenchmarkResize(b *testing.B) {
	for _, c := range []struct{ pods, waiting int }{{110, 0}, {1100, 0}, {1100, 1000}} {
		b.Run(fmt.Sprintf("pods=%d/waiting=%d", c.pods, c.waiting), func(b *testing.B) {
			d := newDesk(b, 200_000)
			for i := range c.pods {
				d.ask(types.UID(fmt.Sprint(i)), 100)
			}
			for i := range c.waiting {
				d.ask(types.UID(fmt.Sprint(i+1)), 200_000)
			}
			for i := 0; b.Loop(); i++ {
				d.ask("0", int64(200-i%2*100))
				d.apply("0")
			}
		})
	}
}
