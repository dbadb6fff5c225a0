package volume

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

// UnsupportedError names a field that this node cannot honour.
type UnsupportedError struct {
	Field string
}

func (e *UnsupportedError) Error() string { return e.Field + " is not supported by resizelet" }

// Check returns an *UnsupportedError if the pod's spec asks anything of volumes
// that the node cannot do. What a claim is bound to shows only in Sync.
func Check(pod *v1.Pod) error {
	for _, vol := range used(pod) {
		if err := checkVolume(vol); err != nil {
			return err
		}
	}
	for c := range podutil.Containers(pod) {
		if err := checkContainer(c); err != nil {
			return err
		}
	}
	return nil
}

func checkContainer(c *v1.Container) error {
	for _, mount := range c.VolumeMounts {
		if len(mount.BindMountOptions) > 0 {
			return &UnsupportedError{fmt.Sprintf("volumeMounts[%s].bindMountOptions of container %q", mount.Name, c.Name)}
		}
	}
	return nil
}

// chosen returns the API's name for the member of a union that is set, so that
// kinds added to the API later are refused by name too.
func chosen[U v1.VolumeSource | v1.VolumeProjection | v1.PersistentVolumeSource](union U) string {
	v := reflect.ValueOf(union)
	for i := range v.NumField() {
		if !v.Field(i).IsZero() {
			name, _, _ := strings.Cut(v.Type().Field(i).Tag.Get("json"), ",")
			return name
		}
	}
	return ""
}

func checkVolume(vol *v1.Volume) error {
	if _, ok := driverFor(sourceOf(vol)); !ok {
		return &UnsupportedError{fmt.Sprintf("spec.volumes[%s].%s", vol.Name, sourceOf(vol))}
	}
	if vol.Projected == nil {
		return nil
	}
	for i, s := range vol.Projected.Sources {
		if source := chosen(s); !slices.Contains(projectedSources, source) {
			return &UnsupportedError{fmt.Sprintf("spec.volumes[%s].projected.sources[%d].%s", vol.Name, i, source)}
		}
	}
	return nil
}

// CheckClaims is what Check cannot tell from the spec: it asks the API about the
// pod's persistent volumes, and returns an error for each that could not be set
// up. It changes nothing.
func (m *Manager) CheckClaims(ctx context.Context, pod *v1.Pod) (errs []error) {
	for _, vol := range used(pod) {
		if claimName(pod, vol) == "" {
			continue
		}
		c := claim{spec{opts: m.opts, dir: podDir(m.opts.Layout.Pod(pod.UID)), pod: pod, vol: vol}}
		b, err := c.resolve(ctx)
		if err == nil {
			_, err = c.open(b)
		}
		if err != nil {
			errs = append(errs, named(vol.Name, err))
		}
	}
	return errs
}
