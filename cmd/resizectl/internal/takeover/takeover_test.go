package takeover

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resizelet/resizelet/systemd"
)

// script stands in for systemd, for the turns that test/e2e/install cannot afford
// to wait for.
type script struct {
	units   map[string]unit
	verdict int    // of the check
	status  string // of the daemon, once it has started
	did     []string
}

func (s *script) describe(_ context.Context, name string) (unit, error) { return s.units[name], nil }
func (s *script) reload(context.Context) error                          { return nil }
func (s *script) check(context.Context, string) (int, error)            { return s.verdict, nil }

func (s *script) do(ctx context.Context, verb, name string) error {
	if ctx.Err() == nil {
		s.did = append(s.did, verb+" "+strings.TrimSuffix(name, ".service"))
	}
	return ctx.Err()
}

func (s *script) start(ctx context.Context, name string) error {
	s.units[name] = unit{loaded: true, active: true, status: s.status}
	return s.do(ctx, "start", name)
}

func (s *script) startAndWait(ctx context.Context, name string) error { return s.start(ctx, name) }
func (s *script) enable(ctx context.Context, name string) error       { return s.do(ctx, "enable", name) }
func (s *script) disableAndStop(ctx context.Context, name string) error {
	return s.do(ctx, "stop", name)
}

// unlabel finds the apiserver away, which must not fail a handback.
func (s *script) unlabel(ctx context.Context) error {
	return errors.Join(s.do(ctx, "unlabel", "node"), errors.New("connection refused"))
}

func TestTakeover(t *testing.T) {
	const wentBack = "start resizelet, stop resizelet, start kubelet, unlabel node"
	usual := unit{loaded: true, enabled: true, active: true, guarded: true}
	for name, test := range map[string]struct {
		kubelet, agent unit
		verdict        int
		status         string
		interrupt      bool
		did, says      string
	}{
		"Ready":              {kubelet: usual, status: systemd.NodeReady, did: "start resizelet, enable resizelet"},
		"no kubelet":         {status: systemd.NodeReady, did: "start resizelet, enable resizelet"},
		"never Ready":        {kubelet: usual, status: "no network", did: wentBack, says: "not Ready after 1m0s (no network)"},
		"never started":      {kubelet: usual, did: wentBack, says: "has not started within 1m0s"},
		"interrupted":        {kubelet: usual, interrupt: true, did: wentBack, says: "interrupted"},
		"kubelet disabled":   {kubelet: unit{loaded: true, guarded: true}, did: "start resizelet, enable kubelet, stop resizelet, start kubelet, unlabel node", says: "again"},
		"nowhere to go back": {did: "start resizelet", says: "going back has failed"},
		"taken over already": {kubelet: usual, agent: unit{enabled: true}, did: "start resizelet", says: "keeps it"},
		"beyond force":       {kubelet: usual, verdict: 1, says: "nothing was changed"},
		"no drop-in":         {kubelet: unit{loaded: true}, says: dropIn},
	} {
		synctest.Test(t, func(t *testing.T) {
			test.agent.loaded = true
			units := &script{units: map[string]unit{resizeletUnit: test.agent, kubeletUnit: test.kubelet}, verdict: test.verdict, status: test.status}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if test.interrupt {
				time.AfterFunc(time.Second, cancel)
			}
			err := (&Node{units, io.Discard}).Takeover(ctx, true, time.Minute)
			if did := strings.Join(units.did, ", "); did != test.did || (err == nil) != (test.says == "") || err != nil && !strings.Contains(err.Error(), test.says) {
				t.Errorf("%s: it did %q and said %v; want %q and %q", name, did, err, test.did, test.says)
			}
		})
	}
}

func TestHandbackAsksFirst(t *testing.T) {
	const handedBack = "stop resizelet, start kubelet, unlabel node"
	for _, test := range []struct {
		verdict int
		force   bool
		did     string
	}{
		{verdict: 0, did: handedBack},
		{verdict: 1, did: handedBack},
		{verdict: systemd.StatusOnlyByForce},
		{verdict: systemd.StatusOnlyByForce, force: true, did: handedBack},
	} {
		units := &script{units: map[string]unit{kubeletUnit: {loaded: true, enabled: true}}, verdict: test.verdict}
		err := (&Node{units, io.Discard}).Handback(t.Context(), test.force)
		if did := strings.Join(units.did, ", "); did != test.did || errors.Is(err, ErrOnlyByForce) != (did == "") {
			t.Errorf("%+v: it did %q and said %v", test, did, err)
		}
	}
}
