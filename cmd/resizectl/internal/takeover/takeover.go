// Package takeover passes a node between the kubelet's unit and resizelet's.
//
// The package's drop-in makes the kubelet's unit skip its start while resizelet's
// is enabled or running. So the one lasting change is the link that enables
// resizelet, and a reboot at any moment brings up exactly one agent.
package takeover

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/resizelet/resizelet/systemd"
)

const (
	resizeletUnit = "resizelet.service"
	kubeletUnit   = "kubelet.service"
	dropIn        = "90-resizelet.conf"

	pollPeriod = 250 * time.Millisecond
	// giveUpAfter is how many times in a row a daemon may exit before there is no
	// point in waiting for it.
	giveUpAfter = 3
)

// ErrOnlyByForce says that the node can be taken over or handed back, but at a price.
var ErrOnlyByForce = errors.New("the check has objections; --force goes on in spite of them")

// Node is this machine. Its methods print what they do.
type Node struct {
	units manager
	out   io.Writer
}

// New connects to systemd. The connection lasts as long as the process.
func New(out io.Writer) (*Node, error) {
	units, err := connect(out)
	if err != nil {
		return nil, err
	}
	return &Node{units, out}, nil
}

func (n *Node) say(text string) { _, _ = fmt.Fprintln(n.out, text) } // a lost terminal must not leave the node between two agents

// Check runs `resizelet --check` with the flags that the unit would give the daemon.
func (n *Node) Check(ctx context.Context) error {
	if err := n.units.reload(ctx); err != nil {
		return err
	}
	agent, err := n.units.describe(ctx, resizeletUnit)
	if err != nil {
		return err
	}
	if !agent.loaded {
		return errors.New(resizeletUnit + " is not installed, or is masked")
	}
	kubelet, err := n.units.describe(ctx, kubeletUnit)
	if err != nil {
		return err
	}
	status, err := n.units.check(ctx, "--check")
	switch {
	case kubelet.loaded && !kubelet.guarded:
		return errors.Join(err, errors.New(kubeletUnit+" lacks the package's drop-in "+dropIn+", so both agents could run at once"))
	case err != nil, status == 0:
		return err
	case status == systemd.StatusOnlyByForce:
		return ErrOnlyByForce
	}
	return errors.New("the check has failed")
}

// Takeover checks the node and gives it to resizelet. If the node is not Ready in
// time, or ctx ends first, it hands the node back.
func (n *Node) Takeover(ctx context.Context, force bool, timeout time.Duration) error {
	if err := n.Check(ctx); err != nil && (!force || !errors.Is(err, ErrOnlyByForce)) {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	before, err := n.units.describe(ctx, resizeletUnit)
	if err != nil {
		return err
	}
	n.say("Starting resizelet in the kubelet's place.")
	if err = n.units.start(ctx, resizeletUnit); err == nil {
		err = n.awaitReady(ctx, timeout)
	}
	if err == nil {
		err = n.units.enable(ctx, resizeletUnit)
	}
	switch {
	case err == nil:
		n.say("resizelet runs this node, also after a reboot. `resizectl handback` goes back.")
		return nil
	case before.enabled:
		return fmt.Errorf("resizelet had this node already, and keeps it: %w", err)
	}
	n.say("Going back: " + err.Error())
	if backErr := n.Handback(context.WithoutCancel(ctx), true); backErr != nil {
		return fmt.Errorf("%w; and going back has failed: %w", err, backErr)
	}
	return fmt.Errorf("the kubelet has the node again (see `journalctl -u resizelet`): %w", err)
}

func (n *Node) awaitReady(ctx context.Context, timeout time.Duration) error {
	deadline := time.After(timeout)
	for first := -1; ; {
		agent, err := n.units.describe(ctx, resizeletUnit)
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
// unit's stop steps write the kubelet's checkpoints from the store. If they could
// not, it says so first, and goes on only by force.
func (n *Node) Handback(ctx context.Context, force bool) error {
	kubelet, err := n.units.describe(ctx, kubeletUnit)
	if err != nil {
		return err
	}
	if !kubelet.loaded {
		return errors.New("nothing was changed: " + kubeletUnit + " is not installed, or is masked")
	}
	// A check that cannot run is no objection: a broken resizelet is a reason to hand back.
	if !kubelet.active {
		if status, _ := n.units.check(ctx, "--check-handback"); status == systemd.StatusOnlyByForce && !force {
			return fmt.Errorf("nothing was changed: %w", ErrOnlyByForce)
		}
	}
	if ctx.Err() != nil {
		return fmt.Errorf("nothing was changed: %w", ctx.Err())
	}
	// Once begun it is finished, or the node would be left with no agent.
	ctx = context.WithoutCancel(ctx)
	if !kubelet.enabled {
		if err := n.units.enable(ctx, kubeletUnit); err != nil {
			return err
		}
	}
	n.say("Starting the kubelet in resizelet's place.")
	if err := n.units.disableAndStop(ctx, resizeletUnit); err != nil {
		return err
	}
	if err := n.units.startAndWait(ctx, kubeletUnit); err != nil {
		return err
	}
	if kubelet, err = n.units.describe(ctx, kubeletUnit); err != nil {
		return err
	}
	if !kubelet.active {
		return errors.New("the kubelet has not started: see `systemctl status kubelet`")
	}
	// The unit does the same, but nobody waits for it.
	if err := n.units.unlabel(ctx); err != nil {
		n.say("The Node still has resizelet's label, and resizelet-unlabel.service will keep trying: " + err.Error())
	}
	n.say("The kubelet runs this node, also after a reboot.")
	return nil
}
