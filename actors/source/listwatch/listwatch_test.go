package listwatch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

type (
	listAnswer  func(context.Context) (*v1.PodList, error)
	watchAnswer func() (watch.Interface, error)
)

// script answers requests in turn, and ends the run when it has no answer left.
type script struct {
	lists      []listAnswer
	watches    []watchAnswer
	end        context.CancelFunc
	transcript []string
}

func (s *script) note(words ...string) {
	s.transcript = append(s.transcript, strings.TrimSpace(strings.Join(words, " ")))
}

func (s *script) List(ctx context.Context, o metav1.ListOptions) (*v1.PodList, error) {
	s.note("list", o.ResourceVersion+o.Continue)
	if len(s.lists) == 0 {
		s.end()
		return nil, context.Canceled
	}
	answer := s.lists[0]
	s.lists = s.lists[1:]
	return answer(ctx)
}

func (s *script) Watch(_ context.Context, o metav1.ListOptions) (watch.Interface, error) {
	s.note("watch", o.ResourceVersion)
	if len(s.watches) == 0 {
		s.end()
		return nil, context.Canceled
	}
	answer := s.watches[0]
	s.watches = s.watches[1:]
	return answer()
}

func pod(name, version string) *v1.Pod {
	return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: version}}
}

func page(name, next string) listAnswer {
	return func(context.Context) (*v1.PodList, error) {
		return &v1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "1", Continue: next}, Items: []v1.Pod{*pod(name, "1"), *pod("unwanted", "1")}}, nil
	}
}

func hungList(ctx context.Context) (*v1.PodList, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func stream(events ...watch.Event) watchAnswer {
	return func() (watch.Interface, error) {
		w := watch.NewRaceFreeFake()
		for _, e := range events {
			w.Action(e.Type, e.Object)
		}
		w.Stop()
		return w, nil
	}
}

func silentWatch() (watch.Interface, error) { return watch.NewRaceFreeFake(), nil }

func refusal(err error) watchAnswer { return func() (watch.Interface, error) { return nil, err } }

func TestRun(t *testing.T) {
	const start = "list, replace [a], watch 1, "
	one := []listAnswer{page("a", "")}
	for name, c := range map[string]struct {
		lists       []listAnswer
		watches     []watchAnswer
		want        string
		least, most time.Duration
	}{
		"pages make one list": {[]listAnswer{page("a", "more"), page("b", "")}, nil, "list, list more, replace [a b], watch 1", 0, 0},
		"a list that hangs halfway is dropped": {
			[]listAnswer{page("a", "more"), hungList, page("b", "")}, nil,
			"list, list more, list, replace [b], watch 1", ListTimeout + time.Second, ListTimeout + 2*time.Second,
		},
		"a watch resumes after its last event": {one, []watchAnswer{stream(
			watch.Event{Type: watch.Added, Object: pod("b", "2")}, watch.Event{Type: watch.Deleted, Object: pod("a", "3")},
			watch.Event{Type: watch.Bookmark, Object: pod("", "4")},
		)}, start + "update b, delete a, watch 4", 0, 0},
		"a silent watch is replaced": {one, []watchAnswer{silentWatch}, start + "watch 1", watchTimeout + watchGrace, 2*watchTimeout + watchGrace},
		"an expired watch lists again": {
			one, []watchAnswer{stream(watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired("too old").ErrStatus})},
			start + "list", time.Second, 2 * time.Second,
		},
		"an empty watch lists again":  {one, []watchAnswer{stream()}, start + "list", time.Second, 2 * time.Second},
		"a refused watch lists again": {one, []watchAnswer{refusal(errors.New("forbidden"))}, start + "list", time.Second, 2 * time.Second},
		"a server that is down or busy gets no list": {
			one, []watchAnswer{refusal(syscall.ECONNREFUSED), refusal(apierrors.NewTooManyRequests("busy", 0))},
			start + "watch 1, watch 1", 3 * time.Second, 5 * time.Second,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, end := context.WithCancel(t.Context())
				s, began := &script{lists: c.lists, watches: c.watches, end: end}, time.Now()
				Run(ctx, s, Options[*v1.Pod, string]{
					Delay: backoff.Exponential{First: time.Second, Max: time.Minute}.Delay, Log: slog.New(slog.DiscardHandler),
					Reduce:  func(p *v1.Pod) (string, bool) { return p.Name, p.Name != "unwanted" },
					Replace: func(names []string, _ string) { s.note("replace", fmt.Sprint(names)) },
					Update:  func(p *v1.Pod) { s.note("update", p.Name) },
					Delete:  func(p *v1.Pod) { s.note("delete", p.Name) },
				})
				if got, took := strings.Join(s.transcript, ", "), time.Since(began); got != c.want || took < c.least || took > c.most {
					t.Errorf("got %q after %s, want %q after %s to %s", got, took, c.want, c.least, c.most)
				}
			})
		})
	}
}
