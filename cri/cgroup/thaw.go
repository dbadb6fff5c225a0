package cgroup

import "errors"

const (
	freezerFile = "freezer.state"
	thawed      = "THAWED"
)

// KeepThawed runs a call in which the runtime updates the container, and then
// thaws it. On v1 under systemd runc freezes a container for an update, and one
// that is killed meanwhile, as at a time-out, leaves it so.
//
// The call reports whether it is known to be over. If not, the marker that the
// container should run is kept for the next call, or for Recover. A container
// that someone else had paused stays paused.
func (g Cgroup) KeepThawed(call func() (over bool, err error)) error {
	if g.tree.unified || !g.has(freezerFile) {
		_, err := call()
		return err
	}
	// A marker that cannot be stored must not stop a resize: m still serves this call.
	m, _ := g.mark(freezerFile)
	over, err := call()
	if m == nil {
		return err
	}
	m.restored = true
	if state, _ := g.read(freezerFile); m.Value == thawed && state != thawed {
		err = errors.Join(err, m.restore())
	}
	if over || m.Value != thawed {
		_ = m.forget() // one that is left thaws nothing that should not run
	}
	return err
}
