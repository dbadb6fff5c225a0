// Package swap passes a node between the kubelet's unit and resizelet's.
//
// The package's drop-in makes the kubelet's unit skip its start while resizelet's
// is enabled or running. So the one lasting change is the link that enables
// resizelet, and a reboot at any moment brings up exactly one agent.
package swap

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/resizelet/resizelet/systemd"
)

const (
	ours   = "resizelet.service"
	theirs = "kubelet.service"
	dropIn = "90-resizelet.conf"

	pollPeriod = 250 * time.Millisecond
	// giveUpAfter is how many times in a row a daemon may exit before there is no
	// point in waiting for it.
	giveUpAfter = 3
)

// StatusOnlyByForce is the exit status of `resizelet --check` for a node that
// can be taken over, but at a price.
const StatusOnlyByForce = 3

// ErrOnlyByForce is Check's word for that status.
var ErrOnlyByForce = errors.New("the check has objections; --force goes on in spite of them")

// Swapper swaps the agents of this machine, and tells Out what it does.
type Swapper struct {
	units manager
	out   io.Writer
}

// New connects to systemd. The connection lasts as long as the process.
func New(out io.Writer) (*Swapper, error) {
	units, err := connect(out)
	if err != nil {
		return nil, err
	}
	return &Swapper{units, out}, nil
}

func (s *Swapper) say(text string) { _, _ = fmt.Fprintln(s.out, text) } // a lost terminal must not stop a swap

// Check runs `resizelet --check` with the flags that the unit would give the daemon.
func (s *Swapper) Check(ctx context.Context) error {
	if err := s.units.reload(ctx); err != nil {
		return err
	}
	agent, err := s.units.look(ctx, ours)
	if err != nil {
		return err
	}
	if !agent.loaded {
		return errors.New(ours + " is not installed, or is masked")
	}
	kubelet, err := s.units.look(ctx, theirs)
	if err != nil {
		return err
	}
	status, err := s.units.check(ctx)
	switch {
	case kubelet.loaded && !kubelet.guarded:
		return errors.Join(err, errors.New(theirs+" lacks the package's drop-in "+dropIn+", so both agents could run at once"))
	case err != nil, status == 0:
		return err
	case status == StatusOnlyByForce:
		return ErrOnlyByForce
	}
	return errors.New("the check has failed")
}

// Takeover checks the node and gives it to resizelet. If the node is not Ready in
// time, or ctx ends first, it hands the node back.
func (s *Swapper) Takeover(ctx context.Context, force bool, timeout time.Duration) error {
	if err := s.Check(ctx); err != nil && (!force || !errors.Is(err, ErrOnlyByForce)) {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	before, err := s.units.look(ctx, ours)
	if err != nil {
		return err
	}
	s.say("Starting resizelet in the kubelet's place.")
	if err = s.units.start(ctx, ours); err == nil {
		err = s.awaitReady(ctx, timeout)
	}
	if err == nil {
		err = s.units.enable(ctx, ours)
	}
	switch {
	case err == nil:
		s.say("resizelet runs this node, also after a reboot. `resizectl handback` goes back.")
		return nil
	case before.enabled:
		return fmt.Errorf("resizelet had this node already, and keeps it: %w", err)
	}
	s.say("Going back: " + err.Error())
	if backErr := s.Handback(context.WithoutCancel(ctx)); backErr != nil {
		return fmt.Errorf("%w; and going back has failed: %w", err, backErr)
	}
	return fmt.Errorf("the kubelet has the node again (see `journalctl -u resizelet`): %w", err)
}

func (s *Swapper) awaitReady(ctx context.Context, timeout time.Duration) error {
	deadline := time.After(timeout)
	for first := -1; ; {
		agent, err := s.units.look(ctx, ours)
		if first < 0 || agent.restarts < first {
			first = agent.restarts
		}
		switch {
		case err != nil:
			return err
		case agent.active && agent.status == systemd.NodeReady:
			return nil
		case agent.restarts-first >= giveUpAfter:
			return errors.New("resizelet keeps exiting")
		}
		select {
		case <-ctx.Done():
			return errors.New("the takeover was interrupted")
		case <-deadline:
			if agent.status == "" {
				return fmt.Errorf("resizelet has not started within %s", timeout)
			}
			return fmt.Errorf("the node is not Ready after %s (%s)", timeout, agent.status)
		case <-time.After(pollPeriod):
		}
	}
}

// Handback gives the node to the kubelet. It asks nothing of the daemon: the
// unit's stop steps write the kubelet's checkpoints from the store.
func (s *Swapper) Handback(ctx context.Context) error {
	kubelet, err := s.units.look(ctx, theirs)
	if err != nil {
		return err
	}
	if !kubelet.loaded {
		return errors.New("nothing was changed: " + theirs + " is not installed, or is masked")
	}
	// Once begun it is finished, or the node would be left with no agent.
	ctx = context.WithoutCancel(ctx)
	if !kubelet.enabled {
		if err := s.units.enable(ctx, theirs); err != nil {
			return err
		}
	}
	s.say("Starting the kubelet in resizelet's place.")
	if err := s.units.disableAndStop(ctx, ours); err != nil {
		return err
	}
	if err := s.units.startAndWait(ctx, theirs); err != nil {
		return err
	}
	if kubelet, err = s.units.look(ctx, theirs); err != nil {
		return err
	}
	if !kubelet.active {
		return errors.New("the kubelet has not started: see `systemctl status kubelet`")
	}
	// The unit does the same, but nobody waits for it.
	if err := s.units.unlabel(ctx); err != nil {
		s.say("The Node still has resizelet's label, and resizelet-unlabel.service will keep trying: " + err.Error())
	}
	s.say("The kubelet runs this node, also after a reboot.")
	return nil
}
