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

// harness plays the allocator's loop and the pods' actors.
type harness struct {
	testing.TB
	ledger    *ledger.Ledger
	now       time.Time
	diskErr   error
	requests  map[types.UID]ledger.Request
	decisions map[types.UID]ledger.Decision
	stored    map[types.UID]*record.Allocation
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

func newHarness(tb testing.TB, millicores int64) *harness {
	return &harness{
		TB: tb, now: time.Unix(1000, 0), requests: map[types.UID]ledger.Request{}, decisions: map[types.UID]ledger.Decision{}, stored: map[types.UID]*record.Allocation{},
		ledger: ledger.New(node(millicores), func(pod *v1.Pod) bool { return pod.Spec.Priority != nil && *pod.Spec.Priority >= criticalPriority }),
	}
}

func (d *harness) sync() {
	d.now = d.now.Add(time.Millisecond)
	d.ledger.Decide(d.now)
	changes := d.ledger.Begin()
	if changes == nil {
		return
	}
	for _, c := range changes {
		if d.diskErr == nil {
			d.stored[c.UID] = c.Allocation
		}
	}
	for _, notice := range d.ledger.End(d.diskErr) {
		d.decisions[notice.UID] = notice.Decision
	}
}

func (d *harness) wait(length time.Duration) {
	d.now = d.now.Add(length)
	d.sync()
}

func (d *harness) send(uid types.UID, change func(*ledger.Request)) {
	request := d.requests[uid]
	request.Grant = d.decisions[uid].Grant
	change(&request)
	d.requests[uid] = request
	d.ledger.Submit(uid, request, d.now)
	d.sync()
}

// submit is a new pod or a patch. What the pod reserves stays in force.
func (d *harness) submit(uid types.UID, millicores int64, shape ...func(*v1.Pod)) {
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
		c.ID, c.Spec, c.Desired, c.Actuated = c.ID+1, pod, resources.Of(pod), d.ledger.Reserved(uid)
	})
}

// apply says that the pod's grant is in force.
func (d *harness) apply(uid types.UID) {
	d.send(uid, func(c *ledger.Request) { c.Actuated = c.Grant.Sizes.Total().Requests() })
}

func (d *harness) reach(uid types.UID, stage ledger.Stage) {
	d.send(uid, func(c *ledger.Request) { c.Stage = stage })
}

func (d *harness) expect(uid types.UID, result ledger.AdmitResult, reserved int64) {
	d.Helper()
	if got, reserves := d.decisions[uid], d.ledger.Reserved(uid)[resources.CPU]; got.Result != result || reserves != reserved {
		d.Fatalf("%s has result %d (%s) and reserves %dm, want %d and %dm", uid, got.Result, got.Message, reserves, result, reserved)
	}
}

func (d *harness) expectMessage(uid types.UID, want string) {
	d.Helper()
	if got := d.decisions[uid].Message; got != want {
		d.Errorf("%s is told %q, want %q", uid, got, want)
	}
}

func priority(n int32) func(*v1.Pod) { return func(pod *v1.Pod) { pod.Spec.Priority = &n } }

func guaranteed(pod *v1.Pod) { pod.Status.QOSClass = v1.PodQOSGuaranteed }

func TestRoomIsHandedOnOnlyOnceAShrinkIsInForce(t *testing.T) {
	d := newHarness(t, 1000)
	d.submit("a", 800)
	d.submit("b", 100)
	d.submit("b", 600)
	d.expect("b", ledger.Deferred, 100)
	d.expectMessage("b", "Node didn't have enough resource: cpu, requested: 600, used: 800, capacity: 1000")
	d.submit("a", 200)
	d.expect("a", ledger.Granted, 800)
	d.expect("b", ledger.Deferred, 100)
	d.apply("a")
	d.expect("b", ledger.Granted, 600)
	if stored := d.stored["a"].ReservedCPU; stored != 200 {
		t.Errorf("the disk has handed on room of which a still reserves %dm", stored)
	}
}

func TestAReleaseUnderAnOlderGrantFreesNothing(t *testing.T) {
	d := newHarness(t, 1000)
	d.submit("a", 100)
	first := d.decisions["a"].Grant
	d.submit("a", 900)
	d.submit("a", 100)
	d.send("a", func(c *ledger.Request) { c.Grant, c.Actuated = first, resources.Requests{resources.CPU: 100} })
	d.expect("a", ledger.Granted, 900) // its actor may yet act on the grant in between
}

func TestInfeasibleIsJudgedAgainWhenTheNodeChanges(t *testing.T) {
	d := newHarness(t, 1000)
	d.submit("a", 500)
	d.submit("a", 1500)
	d.expect("a", ledger.Infeasible, 500)
	d.expectMessage("a", "Node didn't have enough capacity: cpu, requested: 1500, capacity: 1000")
	d.ledger.SetAllocatable(node(2000))
	d.sync()
	d.expect("a", ledger.Granted, 1500)

	d.ledger.SetAllocatable(node(100))
	d.submit("a", 1400)
	d.expect("a", ledger.Granted, 1500) // it raises no request
}

func TestWaitingOrder(t *testing.T) {
	d := newHarness(t, 1000)
	d.submit("hog", 500)
	for _, uid := range []types.UID{"late", "early", "guaranteed", "important", "huge"} {
		d.submit(uid, 100, func(pod *v1.Pod) {
			if uid == "guaranteed" {
				guaranteed(pod)
			}
			priority(map[types.UID]int32{"important": 1, "huge": 2}[uid])(pod)
		})
	}
	for _, uid := range []types.UID{"early", "late", "guaranteed", "important", "early"} { // to ask again keeps one's place
		d.submit(uid, 200)
	}
	d.submit("huge", 900) // first in line, and in nobody's way

	order := []types.UID{"important", "guaranteed", "early", "late"}
	for i := range order {
		d.submit("hog", int64(400-100*i))
		d.apply("hog")
		d.expect(order[i], ledger.Granted, 200)
		for _, behind := range order[i+1:] {
			d.expect(behind, ledger.Deferred, 100)
		}
	}
}

func TestTheOrderSurvivesARestart(t *testing.T) {
	before := newHarness(t, 1000)
	before.submit("hog", 800)
	before.submit("second", 100)
	before.submit("first", 100)
	before.submit("first", 600)
	before.submit("second", 600)

	d := newHarness(t, 1500)
	for uid, stored := range before.stored {
		d.requests[uid] = d.ledger.Restore(before.requests[uid].Spec, *stored)
		d.decisions[uid] = ledger.Decision{Grant: d.requests[uid].Grant}
	}
	d.submit("second", 600) // its actor wakes first
	d.submit("first", 600)
	d.expect("first", ledger.Granted, 600)
	d.expect("second", ledger.Deferred, 100)
}

func TestATerminatingPodGetsNoMore(t *testing.T) {
	d := newHarness(t, 1000)
	d.submit("a", 100)
	d.reach("a", ledger.Leaving)
	d.submit("a", 200)
	d.expect("a", ledger.Deferred, 100)
	d.submit("a", 2000)
	d.expect("a", ledger.Infeasible, 100)
}

func TestANewPodWaitsOnlyForRoomThatIsOnItsWay(t *testing.T) {
	d := newHarness(t, 1000)
	d.submit("old", 800)
	d.submit("refused", 500)
	d.wait(time.Second)
	d.expect("refused", ledger.Rejected, 0)
	if reason := d.decisions["refused"].Reason; reason != "OutOfcpu" {
		t.Errorf("the reason is %q", reason)
	}

	d.reach("old", ledger.Leaving)
	d.submit("tired", 500)
	d.wait(50 * time.Second)
	d.expect("tired", ledger.Undecided, 0)
	d.submit("lucky", 500)
	d.wait(20 * time.Second)
	d.expect("tired", ledger.Rejected, 0)
	d.reach("old", ledger.Finished)
	d.expect("lucky", ledger.Granted, 500)
}

func TestACriticalPodPreemptsNoMoreThanItMust(t *testing.T) {
	d := newHarness(t, 1000)
	d.submit("guaranteed", 400, guaranteed)
	d.submit("burstable", 400)
	d.submit("critical", 500, priority(criticalPriority))
	d.wait(time.Hour)
	if !d.decisions["burstable"].Preempted || d.decisions["guaranteed"].Preempted {
		t.Fatalf("the answers are %+v", d.decisions)
	}
	d.reach("burstable", ledger.Finished)
	d.expect("critical", ledger.Granted, 500)
}

func TestACriticalPodDoesNotWaitForEverOnAShrink(t *testing.T) {
	d := newHarness(t, 1000)
	d.submit("shrinking", 800)
	d.submit("shrinking", 200)
	d.submit("critical", 500, priority(criticalPriority))
	d.wait(30 * time.Second)
	if d.decisions["shrinking"].Preempted {
		t.Fatal("the shrink was given no time")
	}
	d.wait(time.Hour)
	if !d.decisions["shrinking"].Preempted {
		t.Fatalf("the answers are %+v", d.decisions)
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
	d := newHarness(t, 1000)
	d.submit("first", 1, port("127.0.0.1", ""))
	d.submit("other address", 1, port("127.0.0.2", v1.ProtocolTCP))
	d.submit("udp", 1, port("", v1.ProtocolUDP))
	d.submit("everywhere", 1, port("", v1.ProtocolTCP))
	d.wait(time.Second)
	d.expect("other address", ledger.Granted, 1)
	d.expect("udp", ledger.Granted, 1)
	d.expect("everywhere", ledger.Rejected, 0)
}

func TestNothingIsGrantedThatIsNotStored(t *testing.T) {
	d := newHarness(t, 1000)
	d.submit("a", 100)
	old := d.decisions["a"].Grant
	d.diskErr = errors.New("disk full")
	d.submit("a", 200)
	d.expect("a", ledger.Unstored, 200)
	d.expectMessage("a", "The node cannot store the allocation: disk full")
	if d.decisions["a"].Grant != old {
		t.Fatal("it was told of the grant")
	}
	d.diskErr = nil
	d.sync()
	d.expect("a", ledger.Granted, 200)
}

func TestNoResizeWaitsForRoomThatIsFree(t *testing.T) {
	for seed := range uint64(100) {
		random, d := rand.New(rand.NewPCG(seed, 0)), newHarness(t, 1000)
		uids := []types.UID{"a", "b", "c", "d", "e", "f"}
		for _, uid := range uids {
			d.submit(uid, 100)
		}
		for step := range 100 {
			switch i := random.IntN(len(uids)); random.IntN(20) {
			case 0:
				d.reach(uids[i], ledger.Gone)
				uids[i] = types.UID(fmt.Sprint(step))
				d.submit(uids[i], 0)
			case 1:
				d.ledger.SetAllocatable(node(500 + random.Int64N(1000)))
				d.sync()
			case 2, 3, 4, 5, 6, 7, 8, 9:
				d.apply(uids[i])
			default:
				d.submit(uids[i], random.Int64N(12)*100)
			}
			allocatable, _ := d.ledger.Totals()
			for _, w := range d.ledger.Queue() {
				feasible := resources.Of(w.Pod).Total().Requests().Within(allocatable)
				if w.Lacks == (resources.Requests{}) || feasible != (w.Result == ledger.Deferred) {
					t.Fatalf("seed %d, step %d: %s waits with result %d and lacks %v", seed, step, w.Pod.UID, w.Result, w.Lacks)
				}
			}
		}
	}
}

// BenchmarkResize grows and shrinks one pod, which frees too little for those that wait.
func BenchmarkResize(b *testing.B) {
	for _, c := range []struct{ pods, waiting int }{{110, 0}, {1100, 0}, {1100, 1000}} {
		b.Run(fmt.Sprintf("pods=%d/waiting=%d", c.pods, c.waiting), func(b *testing.B) {
			d := newHarness(b, 200_000)
			for i := range c.pods {
				d.submit(types.UID(fmt.Sprint(i)), 100)
			}
			for i := range c.waiting {
				d.submit(types.UID(fmt.Sprint(i+1)), 200_000)
			}
			for i := 0; b.Loop(); i++ {
				d.submit("0", int64(200-i%2*100))
				d.apply("0")
			}
		})
	}
}
