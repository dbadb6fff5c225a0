package probe

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type runtimeFunc func(context.Context, *runtimeapi.ExecSyncRequest) (*runtimeapi.ExecSyncResponse, error)

func (f runtimeFunc) ExecSync(ctx context.Context, r *runtimeapi.ExecSyncRequest, _ int) (*runtimeapi.ExecSyncResponse, error) {
	return f(ctx, r)
}

func newProber(runtime runtimeFunc) *Prober { return New(Options{Runtime: runtime, Version: "1.34"}) }

// collectWarnings returns where the target's warnings go from now on.
func collectWarnings(t *Target) *[]string {
	var all []string
	t.Warn = func(_ Kind, reason, message string) { all = append(all, reason+" "+message) }
	return &all
}

func target(c v1.Container) Target {
	c.Name = "main"
	pod := &v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{c}}}
	return Target{Pod: pod, Container: &pod.Spec.Containers[0], ID: "id", PodIP: "127.0.0.1", StartedAt: time.Now()}
}

// scripted is a probe that gives one answer at each try, and the last one ever after:
//
//   - "+" passes and "-" fails
//   - "t" runs out of time
//   - "?" does not reach the container, and "h" hangs the runtime
func scripted(kind Kind, answers string, timing v1.Probe) *v1.Probe {
	timing.Exec = &v1.ExecAction{Command: []string{string(kind), answers}}
	return &timing
}

// play runs the probes for a while. It returns the changes with their second,
// and the seconds at which each kind of probe began a try.
func play(t Target, length time.Duration) (changes string, tries map[Kind][]int) {
	var mu sync.Mutex
	start, tries := time.Now(), map[Kind][]int{}
	second := func(at time.Time) int { return int(at.Sub(start) / time.Second) }
	p := newProber(func(ctx context.Context, r *runtimeapi.ExecSyncRequest) (*runtimeapi.ExecSyncResponse, error) {
		mu.Lock()
		answer := r.Cmd[1][min(len(tries[Kind(r.Cmd[0])]), len(r.Cmd[1])-1)]
		mu.Unlock()
		switch answer {
		case '+':
			return &runtimeapi.ExecSyncResponse{}, nil
		case '-':
			return &runtimeapi.ExecSyncResponse{ExitCode: 1}, nil
		case 't':
			backoff.Sleep(ctx, time.Duration(r.Timeout)*time.Second)
			return nil, status.Error(codes.DeadlineExceeded, "timeout exceeded")
		case 'h':
			<-ctx.Done()
			return nil, status.FromContextError(ctx.Err()).Err()
		}
		return nil, status.Error(codes.Unavailable, "connection refused")
	})
	p.opts.Observe = func(_ Target, kind Kind, _ Result, took time.Duration) {
		mu.Lock()
		defer mu.Unlock()
		tries[kind] = append(tries[kind], second(time.Now().Add(-took)))
	}
	ctx, cancel := context.WithTimeout(context.Background(), length+time.Second/2)
	defer cancel()
	var told []string
	p.Run(ctx, t, func(v Change) { told = append(told, fmt.Sprint(v, "@", second(time.Now()))) })
	return strings.Join(told, " "), tries
}

func TestTimetable(t *testing.T) {
	type tries = map[Kind][]int
	for name, c := range map[string]struct {
		startup, liveness, readiness *v1.Probe
		age                          time.Duration // of an adopted container
		started, ready               bool
		seconds                      int
		changes                      string
		tries                        tries
	}{
		"no probes pass at once":        {seconds: 60, changes: "Started@0 Ready@0"},
		"adopted with no probes":        {age: time.Hour, started: true, ready: true, seconds: 60},
		"adopted before it was ready":   {age: time.Hour, started: true, seconds: 60, changes: "Ready@0"},
		"readiness hurries until first": {readiness: scripted(Readiness, "---+", v1.Probe{}), seconds: 30, changes: "Started@0 Ready@7", tries: tries{Readiness: {0, 1, 3, 7, 10, 20, 30}}},
		"readiness stops hurrying": {
			readiness: scripted(Readiness, "-", v1.Probe{PeriodSeconds: 5}), seconds: 20,
			changes: "Started@0", tries: tries{Readiness: {0, 1, 3, 5, 9, 10, 15, 20}},
		},
		"readiness thresholds need a streak": {
			readiness: scripted(Readiness, "+-++-+--++", v1.Probe{PeriodSeconds: 1, SuccessThreshold: 2, FailureThreshold: 2}), seconds: 9,
			changes: "Started@0 Ready@3 NotReady@7 Ready@9",
		},
		"initial delay": {
			readiness: scripted(Readiness, "+", v1.Probe{InitialDelaySeconds: 4}), liveness: scripted(Liveness, "+", v1.Probe{InitialDelaySeconds: 15}), seconds: 25,
			changes: "Started@0 Ready@4", tries: tries{Readiness: {4, 14, 24}, Liveness: {15, 25}},
		},
		"liveness fails once, after three in a row": {
			liveness: scripted(Liveness, "--+-", v1.Probe{}), seconds: 200,
			changes: "Started@0 Ready@0 LivenessFailed@60", tries: tries{Liveness: {10, 20, 30, 40, 50, 60}},
		},
		"startup holds back the others and then ends": {
			startup: scripted(Startup, "--+", v1.Probe{PeriodSeconds: 6}), liveness: scripted(Liveness, "+", v1.Probe{}), readiness: scripted(Readiness, "+", v1.Probe{}), seconds: 30,
			changes: "Started@12 Ready@12", tries: tries{Startup: {0, 6, 12}, Liveness: {20, 30}, Readiness: {12, 20, 30}},
		},
		"startup gets all of its periods": {
			startup: scripted(Startup, "-", v1.Probe{InitialDelaySeconds: 5}), liveness: scripted(Liveness, "-", v1.Probe{}), seconds: 100,
			changes: "StartupFailed@35", tries: tries{Startup: {5, 15, 25, 35}},
		},
		"a slow try fails, and its missed slots are dropped": {
			liveness: scripted(Liveness, "t", v1.Probe{PeriodSeconds: 2, TimeoutSeconds: 5}), seconds: 60,
			changes: "Started@0 Ready@0 LivenessFailed@19", tries: tries{Liveness: {2, 8, 14}},
		},
		"a runtime that is away counts for nothing": {
			liveness: scripted(Liveness, "-???-?-", v1.Probe{}), readiness: scripted(Readiness, "+?", v1.Probe{}), seconds: 100,
			changes: "Started@0 Ready@0 LivenessFailed@70",
		},
		"a runtime that hangs counts for nothing": {
			liveness: scripted(Liveness, "h", v1.Probe{FailureThreshold: 1}), readiness: scripted(Readiness, "+h", v1.Probe{FailureThreshold: 1}), seconds: 3600,
			changes: "Started@0 Ready@0",
		},
		"an adopted container keeps its beat and its changes": {
			startup: scripted(Startup, "-", v1.Probe{}), readiness: scripted(Readiness, "--+---", v1.Probe{InitialDelaySeconds: 30}),
			age: time.Hour + 7*time.Second, started: true, ready: true, seconds: 53,
			changes: "NotReady@53", tries: tries{Readiness: {3, 13, 23, 33, 43, 53}},
		},
		"a start time in the future delays nothing": {readiness: scripted(Readiness, "+", v1.Probe{}), age: -time.Hour, seconds: 5, changes: "Started@0 Ready@0"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				run := target(v1.Container{StartupProbe: c.startup, LivenessProbe: c.liveness, ReadinessProbe: c.readiness})
				run.StartedAt, run.Started, run.Ready = time.Now().Add(-c.age), c.started, c.ready
				changes, got := play(run, time.Duration(c.seconds)*time.Second)
				if changes != c.changes {
					t.Errorf("changes %q, want %q", changes, c.changes)
				}
				if c.tries != nil && fmt.Sprint(got) != fmt.Sprint(c.tries) {
					t.Errorf("tries at %v, want %v", got, c.tries)
				}
			})
		})
	}
}

// tryOnce returns the result and the events of one try.
func tryOnce(ctx context.Context, runtime runtimeFunc, t Target, handler v1.ProbeHandler) (Result, string) {
	p, warnings := newProber(runtime), collectWarnings(&t)
	result := p.try(ctx, t, newSeries(Readiness, &v1.Probe{ProbeHandler: handler, TimeoutSeconds: 120}, t.StartedAt))
	return result, strings.Join(*warnings, "\n")
}

func TestExecProbeExpandsLiteralVariablesOnly(t *testing.T) {
	var got []string
	runtime := func(_ context.Context, r *runtimeapi.ExecSyncRequest) (*runtimeapi.ExecSyncResponse, error) {
		got = r.Cmd
		return &runtimeapi.ExecSyncResponse{}, nil
	}
	run := target(v1.Container{Env: []v1.EnvVar{
		{Name: "PORT", Value: "5432"}, {Name: "PASSWORD", ValueFrom: &v1.EnvVarSource{}}, {Name: "BIG", Value: strings.Repeat("x", 1<<19)},
	}})
	tryOnce(t.Context(), runtime, run, v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{"-p$(PORT)", "$(PASSWORD)", "$(date)", "$$(PORT)"}}})
	if want := []string{"-p5432", "", "$(date)", "$(PORT)"}; !slices.Equal(got, want) {
		t.Errorf("ran %q, want %q", got, want)
	}

	result, event := tryOnce(t.Context(), runtime, run, v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{strings.Repeat("$(BIG)", 10000)}}})
	if result != Unknown || !strings.Contains(event, "MiB") {
		t.Errorf("a command of 5 GB gave %s: %.200s", result, event)
	}
}

func TestExecOutputReachesAnEventCutAndValid(t *testing.T) {
	result, event := tryOnce(t.Context(), func(context.Context, *runtimeapi.ExecSyncRequest) (*runtimeapi.ExecSyncResponse, error) {
		return &runtimeapi.ExecSyncResponse{ExitCode: 1, Stdout: []byte("100%d \xff "), Stderr: []byte(strings.Repeat("e", 1<<20))}, nil
	}, target(v1.Container{}), v1.ProbeHandler{Exec: &v1.ExecAction{}})
	if result != Failed || !strings.HasPrefix(event, "Unhealthy Readiness probe failed: 100%d \uFFFD eee") || len(event) > outputLimit+100 {
		t.Errorf("%s, with an event of %d bytes: %.100s", result, len(event), event)
	}
}

func TestCancelledTryBlamesNobody(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	result, event := tryOnce(ctx, func(context.Context, *runtimeapi.ExecSyncRequest) (*runtimeapi.ExecSyncResponse, error) {
		cancel()
		return &runtimeapi.ExecSyncResponse{ExitCode: 137}, nil
	}, target(v1.Container{}), v1.ProbeHandler{Exec: &v1.ExecAction{}})
	if result != Unknown || event != "" {
		t.Errorf("%s, with the event %q", result, event)
	}
}
