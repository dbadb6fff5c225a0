package objects

import (
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/yaml"
)

func wantValue(t *testing.T, c *Cache, name, want string) {
	t.Helper()
	if got, err := c.ConfigMap(t.Context(), "", name); err != nil || got.Data["key"] != want {
		t.Errorf("%s is %v (%v), want %q", name, got, err, want)
	}
}

func wantCalls(t *testing.T, calls *atomic.Int32, want int32) {
	t.Helper()
	synctest.Wait()
	if got := calls.Swap(0); got != want {
		t.Errorf("the pod was told %d times, want %d", got, want)
	}
}

func wantWatched(t *testing.T, api *apiserver, want ...string) {
	t.Helper()
	if got := api.watched(); !slices.Equal(got, want) {
		t.Errorf("%q are watched, want %q", got, want)
	}
}

func TestPodsHearOnlyOfWhatMattersToThem(t *testing.T) {
	bubble(t, func(t *testing.T, c *Cache, api *apiserver) {
		reader := mounting("reader")
		reader.Spec.Containers = []v1.Container{{EnvFrom: []v1.EnvFromSource{{
			ConfigMapRef: &v1.ConfigMapEnvSource{LocalObjectReference: v1.LocalObjectReference{Name: "app"}},
		}}}}
		mounts, reads := acquire(c, mounting("mounter", "app")), acquire(c, reader)
		if _, err := c.ConfigMap(t.Context(), "", "app"); !apierrors.IsNotFound(err) {
			t.Errorf("got %v, want NotFound", err)
		}
		api.put("app", "one")
		wantCalls(t, mounts, 1)
		wantCalls(t, reads, 1)

		api.put("app", "two")
		api.put("app", "two", func(o *v1.ConfigMap) { o.Labels = map[string]string{"no": "news"} })
		wantCalls(t, mounts, 1)
		wantCalls(t, reads, 0)
		wantValue(t, c, "app", "two")
	})
}

func TestAWatchLastsAsLongAsItsLastPod(t *testing.T) {
	bubble(t, func(t *testing.T, c *Cache, api *apiserver) {
		acquire(c, mounting("a", "own", "shared"))
		acquire(c, mounting("b", "shared"))
		acquire(c, mounting("b", "shared", "added"))
		wantWatched(t, api, "added", "own", "shared")
		c.Release("a")
		wantWatched(t, api, "added", "shared")
		c.Release("b")
		c.Release("b")
		wantWatched(t, api)
	})
}

func TestImmutableObjectsAreReadOncePerPod(t *testing.T) {
	bubble(t, func(t *testing.T, c *Cache, api *apiserver) {
		immutable := func(o *v1.ConfigMap) { o.Immutable = new(true) }
		api.put("app", "first", immutable)
		acquire(c, mounting("a", "app"))
		wantValue(t, c, "app", "first")
		wantWatched(t, api)
		api.put("app", "namesake", immutable)
		c.Acquire(mounting("b", "app"), func() {})
		wantValue(t, c, "app", "namesake")
	})
}

func TestAnOutageKeepsTheLastCopyAndMissesNothing(t *testing.T) {
	bubble(t, func(t *testing.T, c *Cache, api *apiserver) {
		api.put("app", "before")
		api.put("doomed", "")
		calls := acquire(c, mounting("a", "app", "doomed"))
		api.fail(errAway)
		api.put("app", "after")
		api.mu.Lock()
		delete(api.configMaps, "doomed")
		api.mu.Unlock()
		time.Sleep(time.Hour)
		wantValue(t, c, "app", "before")
		wantCalls(t, calls, 0)

		api.fail(nil)
		time.Sleep(2 * laterRetries.Max)
		wantCalls(t, calls, 2)
		wantValue(t, c, "app", "after")
		if _, err := c.ConfigMap(t.Context(), "", "doomed"); !apierrors.IsNotFound(err) {
			t.Errorf("got %v, want NotFound", err)
		}
	})
}

// An optional volume would be emptied if one of these passed for NotFound.
func TestAnObjectOutOfReachIsNotAbsent(t *testing.T) {
	for fault, within := range map[error]time.Duration{errAway: 0, errForbidden: 4 * authorizerLag, errHangs: requestTimeout} {
		bubble(t, func(t *testing.T, c *Cache, api *apiserver) {
			api.put("app", "value")
			api.fail(fault)
			began, calls := time.Now(), acquire(c, mounting("a", "app"))
			if _, err := c.ConfigMap(t.Context(), "", "app"); err == nil || apierrors.IsNotFound(err) || time.Since(began) > within {
				t.Errorf("%v: got %v after %s", fault, err, time.Since(began))
			}
			api.fail(nil)
			time.Sleep(10 * time.Minute)
			wantCalls(t, calls, 1)
			wantValue(t, c, "app", "value")
		})
	}
}

func TestTheAuthorizersLagIsWaitedOut(t *testing.T) {
	bubble(t, func(t *testing.T, c *Cache, api *apiserver) {
		api.put("app", "value")
		pod := mounting("a", "app")
		lag := func() {
			api.fail(errForbidden)
			time.AfterFunc(20*time.Millisecond, func() { api.fail(nil) })
		}
		began := time.Now()
		lag()
		acquire(c, pod)
		wantValue(t, c, "app", "value")
		lag()
		_, err := c.Token(t.Context(), pod, &v1.ServiceAccountTokenProjection{}, "")
		if took := time.Since(began); err != nil || took > 100*time.Millisecond {
			t.Errorf("got %v after %s", err, took)
		}
	})
}

func TestRuntimeClassOutlastsTheAPIServerButNotItsDeletion(t *testing.T) {
	bubble(t, func(t *testing.T, c *Cache, api *apiserver) {
		gone := apierrors.NewNotFound(v1.Resource("runtimeclasses"), "vm")
		for i, step := range []struct{ fault, want error }{{nil, nil}, {errAway, nil}, {gone, gone}, {errAway, errAway}} {
			api.fail(step.fault)
			if class, err := c.RuntimeClass(t.Context(), "vm"); !errors.Is(err, step.want) || err == nil && class.Handler != "vm" {
				t.Errorf("step %d: got %v, %v", i, class, err)
			}
		}
	})
}

func TestRefsOf(t *testing.T) {
	var pod v1.Pod
	if err := yaml.UnmarshalStrict([]byte(`
spec:
  imagePullSecrets: [{name: pull}, {}]
  initContainers: [{envFrom: [{secretRef: {name: both}}, {configMapRef: {name: init}}]}]
  containers: [{env: [{value: x}, {valueFrom: {secretKeyRef: {name: env}}}]}]
  ephemeralContainers: [{env: [{valueFrom: {configMapKeyRef: {name: debug}}}]}]
  volumes: [{secret: {secretName: both}}, {projected: {sources: [{configMap: {name: ca}}, {secret: {name: tls}}]}}]
`), &pod); err != nil {
		t.Fatal(err)
	}
	want := map[ref]use{
		{secrets, "", "pull"}: readAtStart, {secrets, "", "env"}: readAtStart, {secrets, "", "both"}: mounted, {secrets, "", "tls"}: mounted,
		{configMaps, "", "init"}: readAtStart, {configMaps, "", "debug"}: readAtStart, {configMaps, "", "ca"}: mounted,
	}
	if got := refsOf(&pod); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
