package resize_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/resizelet/resizelet/test/cluster"
)

// The cluster's apiserver refuses three kinds of resize, and a restart rule, that later
// ones accept. Such a patch is put in an annotation instead, and a proxy applies it
// to each pod on its way to the daemon.
const patchAnnotation = "resizelet.test/patch"

func applyAnnotated(pod *v1.Pod) error {
	patch, ok := pod.Annotations[patchAnnotation]
	if !ok {
		return nil
	}
	original, err := json.Marshal(pod)
	if err != nil {
		return err
	}
	patched, err := strategicpatch.StrategicMergePatch(original, []byte(patch), pod)
	if err != nil {
		return err
	}
	return json.Unmarshal(patched, pod)
}

// rewritePods copies a list of pods, or a stream of watch events.
func rewritePods(to io.Writer, from io.Reader) error {
	for decoder := json.NewDecoder(from); ; {
		var message struct {
			metav1.TypeMeta
			Metadata *metav1.ListMeta `json:"metadata,omitempty"`
			Items    []*v1.Pod        `json:"items,omitempty"`
			Type     string           `json:"type,omitempty"`
			Object   *v1.Pod          `json:"object,omitempty"`
		}
		if err := decoder.Decode(&message); err != nil {
			return err
		}
		for _, pod := range slices.DeleteFunc(append(slices.Clone(message.Items), message.Object), func(p *v1.Pod) bool { return p == nil }) {
			if err := applyAnnotated(pod); err != nil {
				return err
			}
		}
		if err := json.NewEncoder(to).Encode(message); err != nil {
			return err
		}
	}
}

func laterAPIServer(next *httputil.ReverseProxy) http.Handler {
	next.ModifyResponse = func(r *http.Response) error {
		if r.Request.URL.Path != "/api/v1/pods" || r.StatusCode != http.StatusOK {
			return nil
		}
		reader, writer := io.Pipe()
		go func(body io.ReadCloser) {
			writer.CloseWithError(rewritePods(writer, body))
			_ = body.Close()
		}(r.Body)
		r.Body, r.ContentLength = reader, -1
		r.Header.Del("Content-Length")
		return nil
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Accept", "application/json")
		r.Header.Del("Accept-Encoding")
		next.ServeHTTP(w, r)
	})
}

// laterPatch feeds the daemon a patch of the spec, and returns the pod as the
// daemon sees it once it has answered.
func laterPatch(e *cluster.Env, pod *v1.Pod, spec string, answered func(*v1.Pod) bool) *v1.Pod {
	generation := pod.Generation + 1
	patch, err := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {Annotations: map[string]string{
		patchAnnotation: fmt.Sprintf(`{"metadata": {"generation": %d}, "spec": %s}`, generation, spec),
	}}})
	e.Must(err)
	_, err = e.Pods.Patch(e.Ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	e.Must(err)
	pod = e.Wait(pod, "answered", func(p *v1.Pod) bool { return p.Status.ObservedGeneration == generation && answered(p) })
	e.Must(applyAnnotated(pod))
	return pod
}

func done(pod *v1.Pod) bool {
	return cluster.Condition(pod, v1.PodResizePending).Type == "" && cluster.Condition(pod, v1.PodResizeInProgress).Type == ""
}

func TestResizesOfLaterAPIServers(t *testing.T) {
	cluster.ResizeletOnly(t, "this kubelet has none of them")
	e := cluster.New(t)
	e.RestartAgent(cluster.Settings{Flags: []string{e.ProxyAPI(laterAPIServer)}})

	t.Run("pod-level resources", func(t *testing.T) {
		e := e.With(t)
		spec := cluster.Pod("level", idle("own", "cpu=20m:300m memory=16Mi:48Mi"), idle("shared", ""))
		spec.Spec.Resources = new(cluster.Resources("cpu=100m:500m memory=64Mi:128Mi"))
		pod := e.Run(spec)
		checkKernel(t, e, pod)
		for _, size := range []string{"cpu=200m:900m memory=96Mi:256Mi", "cpu=50m:400m memory=32Mi:64Mi"} {
			resources, err := json.Marshal(cluster.Resources(size))
			e.Must(err)
			pod = laterPatch(e, pod, fmt.Sprintf(`{"resources": %s}`, resources), done)
			checkKernel(t, e, pod)
		}
		checkRestarts(t, pod, map[string]int32{"own": 0, "shared": 0})
		laterPatch(e, pod, `{"resources": {"requests": {"cpu": "1000"}, "limits": {"cpu": "1000"}}}`, func(p *v1.Pod) bool {
			return cluster.Condition(p, v1.PodResizePending).Reason == v1.PodReasonInfeasible
		})
	})

	t.Run("running init container", func(t *testing.T) {
		e := e.With(t)
		spec := cluster.Pod("init", idle("main", "cpu=10m:500m memory=16Mi:64Mi"))
		spec.Spec.InitContainers = []v1.Container{idle("init", "cpu=10m:500m memory=16Mi:64Mi")}
		pod := e.Wait(e.Create(spec), "initialising", func(p *v1.Pod) bool { return cluster.Status(p, "init").State.Running != nil })
		pod = laterPatch(e, pod, `{"initContainers": [{"name": "init", "resources": {"requests": {"cpu": "200m"}, "limits": {"cpu": "1", "memory": "256Mi"}}}]}`, done)
		checkKernel(t, e, pod)
		checkRestarts(t, pod, map[string]int32{"init": 0})
	})

	t.Run("RestartAllContainers", func(t *testing.T) { restartAllContainers(t, e.With(t)) })

	t.Run("sizeLimit", func(t *testing.T) {
		e := e.With(t)
		main := idle("main", "cpu=10m: memory=16Mi:256Mi")
		main.VolumeMounts = []v1.VolumeMount{{Name: "ram", MountPath: "/ram"}}
		spec := cluster.Pod("ram", main)
		spec.Spec.Volumes = []v1.Volume{{Name: "ram", VolumeSource: v1.VolumeSource{
			EmptyDir: &v1.EmptyDirVolumeSource{Medium: v1.StorageMediumMemory, SizeLimit: new(resource.MustParse("32Mi"))},
		}}}
		pod := e.Run(spec)
		limit := func(size string) string {
			return fmt.Sprintf(`{"volumes": [{"name": "ram", "emptyDir": {"sizeLimit": %q}}]}`, size)
		}
		check := func(kB string) {
			t.Helper()
			if got := strings.Fields(e.Exec(pod, "main", "df -k /ram | tail -n 1"))[1]; got != kB {
				t.Errorf("the volume has %s kB, want %s", got, kB)
			}
		}
		pod = laterPatch(e, pod, limit("64Mi"), done)
		check("65536")
		pod = laterPatch(e, pod, limit("16Mi"), done)
		check("16384")
	})
}
