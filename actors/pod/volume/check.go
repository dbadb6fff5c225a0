package volume

import (
	"context"

	v1 "k8s.io/api/core/v1"
)

// CheckClaims is what Check cannot tell from the spec: it asks the API about the
// pod's persistent volumes, and returns an error for each that could not be set
// up. It changes nothing.
func (m *Manager) CheckClaims(ctx context.Context, pod *v1.Pod) (errs []error) {
	for _, vol := range used(pod) {
		if claimName(pod, vol) == "" {
			continue
		}
		c := claim{opts: m.opts, dir: podDir(m.opts.Layout.Pod(pod.UID)), pod: pod, vol: vol}
		b, err := c.resolve(ctx)
		if err == nil {
			_, err = c.driverFor(b)
		}
		if err != nil {
			errs = append(errs, named(vol.Name, err))
		}
	}
	return errs
}
