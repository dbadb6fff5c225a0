package dra

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/source/objects"
)

// Name makes the reason of a failure the kubelet's FailedPrepareDynamicResources.
func (*Manager) Name() string { return "DynamicResources" }

func (m *Manager) prepared(c claim) bool { return c.PreparedIn != "" && c.PreparedIn == m.opts.BootID }

// use is a claim, and the entry of spec.resourceClaims that names it.
type use struct {
	claim
	entry string
}

// Prepare calls no driver until the pod may use every one of its claims. What is prepared
// already needs neither the apiserver nor the driver.
func (m *Manager) Prepare(ctx context.Context, pod *v1.Pod, _ op.Prepare) (op.Prepared, error) {
	var uses []use
	for _, entry := range pod.Spec.ResourceClaims {
		if _, ok := m.recorded(pod.UID, entry.Name); ok {
			continue
		}
		c, needed, err := m.resolve(ctx, pod, entry)
		if err != nil {
			return op.Prepared{}, err
		}
		if needed {
			uses = append(uses, use{c, entry.Name})
		}
	}
	for _, u := range uses {
		if err := m.join(ctx, pod.UID, u); err != nil {
			return op.Prepared{}, fmt.Errorf("ResourceClaim %s: %w", u.ClaimName, err)
		}
	}
	err := m.eachClaimOf(ctx, pod.UID, m.prepare)
	return op.Prepared{Ready: err == nil}, err
}

// recorded returns the claim that an entry of a pod's spec.resourceClaims has been found to name.
func (m *Manager) recorded(uid types.UID, entry string) (claim, bool) {
	for _, c := range m.claims.all() {
		if slices.Contains(c.Entries[uid], entry) {
			return c, true
		}
	}
	return claim{}, false
}

// resolve finds the claim that an entry names, and checks that the pod may use it.
func (m *Manager) resolve(ctx context.Context, pod *v1.Pod, entry v1.PodResourceClaim) (_ claim, needed bool, err error) {
	name, generated := entry.ResourceClaimName, entry.ResourceClaimName == nil
	if generated {
		i := slices.IndexFunc(pod.Status.ResourceClaimStatuses, func(s v1.PodResourceClaimStatus) bool { return s.Name == entry.Name })
		if i < 0 {
			return claim{}, false, fmt.Errorf("the ResourceClaim for spec.resourceClaims[%s] has not been created yet", entry.Name)
		}
		if name = pod.Status.ResourceClaimStatuses[i].ResourceClaimName; name == nil {
			return claim{}, false, nil // the API's way to say that none was needed
		}
	}
	if c := m.claims.all()[types.NamespacedName{Namespace: pod.Namespace, Name: *name}]; c.PodUIDs.Has(pod.UID) {
		return c, true, nil // the kubelet has checked it
	}
	object, err := objects.Get(ctx, m.opts.API.ResourceClaims(pod.Namespace).Get, *name)
	if err == nil {
		err = usable(object, pod, generated)
	}
	if err != nil {
		return claim{}, false, fmt.Errorf("ResourceClaim %s: %w", *name, err)
	}
	c := claim{ClaimUID: object.UID, ClaimName: object.Name, Namespace: object.Namespace, DriverState: map[string]driverState{}}
	for _, result := range object.Status.Allocation.Devices.Results {
		c.DriverState[result.Driver] = driverState{}
		c.Allocation = append(c.Allocation, path.Join(result.Driver, result.Pool, result.Device))
	}
	return c, true, nil
}

func usable(c *resourcev1.ResourceClaim, pod *v1.Pod, generated bool) error {
	switch {
	case generated && !metav1.IsControlledBy(c, pod):
		return errors.New("it was not created for this pod")
	case c.Status.Allocation == nil:
		return errors.New("it is not allocated")
	case !slices.ContainsFunc(c.Status.ReservedFor, func(r resourcev1.ResourceClaimConsumerReference) bool { return r.UID == pod.UID }):
		return errors.New("it is not reserved for this pod")
	}
	return nil
}

// join stores that the pod uses a claim. That comes before any call, so that whatever a
// driver may have done is undone.
func (m *Manager) join(ctx context.Context, uid types.UID, u use) error {
	end, err := m.turns.take(ctx, u.name())
	if err != nil {
		return err
	}
	defer end()
	c, known := m.claims.all()[u.name()]
	switch {
	case !known:
		c = u.claim
	case c.ClaimUID != u.ClaimUID:
		return errors.New("an earlier claim of that name has yet to be unprepared")
	case !c.sameAllocation(u.claim):
		return errors.New("it has been allocated anew, and its earlier devices have yet to be unprepared")
	}
	return m.claims.put(c.withPod(uid, u.entry))
}

// eachClaimOf works on all of a pod's claims at once, each in its turn. When ctx ends it
// returns, and a call that is under way keeps its turn until it is answered.
func (m *Manager) eachClaimOf(ctx context.Context, uid types.UID, work func(context.Context, types.UID, claim) error) error {
	var names []types.NamespacedName
	for name, c := range m.claims.all() {
		if c.PodUIDs.Has(uid) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	slices.SortFunc(names, func(a, b types.NamespacedName) int { return strings.Compare(a.Name, b.Name) })
	done := make(chan error, 1)
	go func() {
		done <- atOnce(names, func(name types.NamespacedName) error {
			end, err := m.turns.take(ctx, name)
			if err != nil {
				return err
			}
			defer end()
			if c := m.claims.all()[name]; c.PodUIDs.Has(uid) {
				err = work(ctx, uid, c)
			}
			if err != nil {
				return fmt.Errorf("ResourceClaim %s: %w", name.Name, err)
			}
			return nil
		})
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func atOnce[T comparable](items []T, work func(T) error) error {
	errs := make([]error, len(items))
	var all sync.WaitGroup
	for i, item := range items {
		all.Go(func() { errs[i] = work(item) })
	}
	all.Wait()
	return errors.Join(errs...)
}

func eachDriverOf(c claim, work func(driver string) error) error {
	return atOnce(c.drivers(), func(driver string) error {
		if err := work(driver); err != nil {
			return fmt.Errorf("driver %s: %w", driver, err)
		}
		return nil
	})
}

func (m *Manager) prepare(ctx context.Context, _ types.UID, c claim) error {
	if m.prepared(c) {
		return nil
	}
	var mu sync.Mutex
	states := map[string]driverState{}
	err := eachDriverOf(c, func(driver string) error {
		state, err := m.drivers.prepare(ctx, driver, c)
		mu.Lock()
		defer mu.Unlock()
		states[driver] = state
		return err
	})
	if err != nil {
		return err
	}
	c.DriverState, c.PreparedIn = states, m.opts.BootID
	return m.claims.put(c)
}

// Cleanup unprepares the claims of which this pod is the last user.
func (m *Manager) Cleanup(ctx context.Context, uid types.UID) error {
	return m.eachClaimOf(ctx, uid, m.leave)
}

func (m *Manager) leave(ctx context.Context, uid types.UID, c claim) error {
	if len(c.PodUIDs) > 1 {
		return m.claims.put(c.withoutPod(uid))
	}
	// A call that fails may have worked, so a pod that comes meanwhile must prepare it again.
	if c.PreparedIn != "" {
		c.PreparedIn = ""
		if err := m.claims.put(c); err != nil {
			return err
		}
	}
	if err := eachDriverOf(c, func(driver string) error { return m.drivers.unprepare(ctx, driver, c) }); err != nil {
		return err
	}
	return m.claims.put(c.withoutPod(uid))
}
