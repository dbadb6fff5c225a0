package parity

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
	"github.com/resizelet/resizelet/test/csidriver/control"
)

// perform carries out a step. It fails if the step does not apply, as happens
// once this agent has taken the pod another way than the kubelet did.
func (r *run) perform(next step) error {
	pod := r.state().pod
	if pod == nil && next.Action != actCreate && next.Action != actNothing && next.Container == "" {
		return errors.New("there is no pod")
	}
	switch next.Action {
	case actNothing:
	case actCreate:
		return r.create()
	case actProvide:
		if next.Container == "" {
			r.cure()
			return nil
		}
		return r.provide(pod, r.scenario.container(next.Container))
	case actUnblock, actExit, actCrashAgain, actOOM, actChildOOM, actFailProbe, actPassProbe:
		return r.command(next)
	case actFailDevice:
		return r.failDevice(pod, next.Container)
	case actKillSandbox:
		r.expectStop(r.state().containers()...)
		if r.sandboxPID == 0 {
			return errors.New("there is no sandbox")
		}
		return syscall.Kill(r.sandboxPID, syscall.SIGKILL)
	case actResize:
		if c := r.scenario.container(next.Container); c.ResizeRestarts {
			r.expectStop(c)
		}
		n := len(r.steps)
		limit := 50 + n
		if next.Shrinks {
			limit = 47 - n
		}
		_, err := r.TryResize(pod, cluster.Sizes{next.Container: fmt.Sprintf("cpu=%dm: memory=16Mi:%dMi", 6+n, limit)})
		return err
	case actResizeTooFar:
		_, err := r.TryResize(pod, cluster.Sizes{next.Container: "cpu=4000:"})
		return err
	case actSetImage:
		if c := r.scenario.container(next.Container); c.Role != roleInit {
			r.expectStop(c)
		}
		return r.setImage(pod, next.Container, otherImage)
	case actDebug:
		// A strategic merge, as kubectl debug sends, puts the new container first.
		spec, err := json.Marshal(r.containerSpec(r.scenario.container(next.Container)))
		return errors.Join(err, r.patch(pod, fmt.Sprintf(`{"spec": {"ephemeralContainers": [%s]}}`, spec), "ephemeralcontainers"))
	case actDeadline:
		return r.patch(pod, `{"spec": {"activeDeadlineSeconds": 1}}`)
	case actFillEmptyDir:
		return os.WriteFile(scratchDir(pod)+"/file", make([]byte, 256<<10), 0o644)
	case actEvict:
		return r.Pods.EvictV1(r.Ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Namespace: pod.Namespace}})
	case actDeleteMirror:
		r.objects.forget(pod.UID)
		return r.Pods.Delete(r.Ctx, pod.Name, *metav1.NewDeleteOptions(0))
	case actDelete:
		if r.scenario.Owner == ownerFile {
			return os.Remove(r.manifestFile())
		}
		return r.Pods.Delete(r.Ctx, pod.Name, metav1.DeleteOptions{})
	}
	return nil
}

func scratchDir(pod *v1.Pod) string {
	uid := cmp.Or(pod.Annotations[v1.MirrorPodAnnotationKey], string(pod.UID))
	return filepath.Join(cluster.RootDir, "pods", uid, "volumes/kubernetes.io~empty-dir/scratch")
}

func (r *run) manifestFile() string { return filepath.Join(r.manifests, r.name+".yaml") }

func (r *run) create() (err error) {
	r.provisionVolume()
	if slices.ContainsFunc(r.scenario.Containers, func(c container) bool { return c.PrivateImage && c.Lacks != pullSecret }) {
		r.Must(r.createPullSecret())
	}
	pod := r.manifest()
	switch r.scenario.Owner {
	case ownerJob:
		_, err = r.Admin.BatchV1().Jobs(r.Namespace).Create(r.Ctx, job(pod), metav1.CreateOptions{})
	case ownerFile:
		text, err := yaml.Marshal(pod)
		r.Must(err)
		return os.Rename(r.WriteFile("pod.yaml", text), r.manifestFile())
	default:
		_, err = r.Pods.Create(r.Ctx, pod, metav1.CreateOptions{})
	}
	if r.Must(err); r.scenario.boundLater() {
		r.bind()
	}
	return nil
}

// bind does the scheduler's work. The real one can miss a new claim, and then waits for minutes.
func (r *run) bind() {
	var pod *v1.Pod
	r.Eventually("the pod to exist", func() error {
		if pod = r.state().pod; pod == nil {
			return errors.New("it does not")
		}
		return nil
	})
	if r.scenario.Device == claimedDevice {
		r.allocateClaim(pod)
	}
	if r.scenario.Volume == genericEphemeral {
		loopcsi.WaitClaim(r.Env, r.volume.Claim, "to be bound", func(c *v1.PersistentVolumeClaim) bool { return c.Status.Phase == v1.ClaimBound })
	}
	r.Must(r.Pods.Bind(r.Ctx, &v1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: v1.ObjectReference{Kind: "Node", Name: cluster.NodeName},
	}, metav1.CreateOptions{}))
}

func (r *run) provide(pod *v1.Pod, c container) (err error) {
	switch c.Lacks {
	case imageInRegistry, volumeImage:
		r.registry.Push(cluster.Image{Name: r.lateImage()})
	case imageOnNode:
		r.ImportImage(cluster.Image{Name: r.containerSpec(c).Image})
	case validImageName:
		err = r.setImage(pod, c.Name, cluster.Busybox)
	case pullSecret:
		err = r.createPullSecret()
	case configMap:
		_, err = r.Admin.CoreV1().ConfigMaps(r.Namespace).Create(r.Ctx, &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: r.name}}, metav1.CreateOptions{})
	}
	return err
}

func (r *run) createPullSecret() error {
	config := fmt.Sprintf(`{"auths": {%q: {"username": %q, "password": %q}}}`, r.privateRegistry.Host, login.User, login.Password)
	_, err := r.Admin.CoreV1().Secrets(r.Namespace).Create(r.Ctx, &v1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: r.name}, Type: v1.SecretTypeDockerConfigJson, StringData: map[string]string{v1.DockerConfigJsonKey: config},
	}, metav1.CreateOptions{})
	return err
}

// cure ends the scenario's fault.
func (r *run) cure() {
	if r.scenario.Fault == driverLate && r.driver != nil && !r.cured {
		r.driver.Register()
	}
	r.cured = true
	r.setVolumeFault(control.None)
	r.dra.refused.Delete(r.name)
}

// command tells a program what to do, and returns once it has.
func (r *run) command(next step) error {
	before := r.programs.get(next.Container)
	if !before.alive() {
		return fmt.Errorf("%s does not run", next.Container)
	}
	done := func(p program) bool { return p.conn != before.conn }
	r.programs.update(next.Container, func(p *program) {
		switch next.Action {
		case actUnblock:
			p.released = append(slices.Clone(p.released), next.Call)
			done = func(p program) bool { return !slices.Contains(p.blockedIn, next.Call) }
		case actFailProbe:
			p.failing, p.probed = append(slices.Clone(p.failing), next.Call), without(p.probed, next.Call)
			p.stopDue, done = p.stopDue || next.Call == callLiveness, func(program) bool { return true }
		case actPassProbe:
			p.failing, done = without(p.failing, next.Call), func(program) bool { return true }
		case actChildOOM:
			before.send(string(next.Action))
			done = func(p program) bool { return len(p.journal) > len(before.journal) }
		case actExit, actCrashAgain:
			before.send("exit " + strconv.Itoa(next.ExitCode))
		default:
			before.send(string(next.Action))
		}
	})
	r.Eventually(next.String(), func() error {
		if !done(r.programs.get(next.Container)) {
			return errors.New("the program has not done it")
		}
		return nil
	})
	return nil
}

func (r *run) expectStop(containers ...container) {
	for _, c := range containers {
		r.programs.update(c.Name, func(p *program) { p.stopDue = p.alive() })
	}
}

func (r *run) setImage(pod *v1.Pod, name, image string) error {
	list, containers := "containers", pod.Spec.Containers
	if r.scenario.container(name).Role != roleRegular {
		list, containers = "initContainers", pod.Spec.InitContainers
	}
	var entries []string
	for _, c := range containers { // all of them, or the patch would change their order
		if c.Name == name {
			c.Image = image
		}
		entries = append(entries, fmt.Sprintf(`{"name": %q, "image": %q}`, c.Name, c.Image))
	}
	return r.patch(pod, fmt.Sprintf(`{"spec": {%q: [%s]}}`, list, strings.Join(entries, ",")))
}

func (r *run) patch(pod *v1.Pod, patch string, subresource ...string) error {
	_, err := r.Pods.Patch(r.Ctx, pod.Name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	return err
}

func (r *run) readySandboxes() []*runtimeapi.PodSandbox {
	list, err := r.CRI.ListPodSandbox(r.Ctx, &runtimeapi.ListPodSandboxRequest{Filter: &runtimeapi.PodSandboxFilter{
		State:         &runtimeapi.PodSandboxStateValue{State: runtimeapi.PodSandboxState_SANDBOX_READY},
		LabelSelector: map[string]string{runLabel: r.name},
	}})
	r.Must(err)
	return list.GetItems()
}

// findSandbox returns the process ID of the pod's sandbox, or 0.
func (r *run) findSandbox() int {
	var info struct{ PID int }
	for _, sandbox := range r.readySandboxes() {
		status, err := r.CRI.PodSandboxStatus(r.Ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: sandbox.GetId(), Verbose: true})
		r.Must(err)
		r.Must(json.Unmarshal([]byte(status.GetInfo()["info"]), &info))
	}
	return info.PID
}
