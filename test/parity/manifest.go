package parity

import (
	"fmt"
	"path/filepath"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/resizelet/resizelet/test/cluster"
)

const (
	// runLabel holds the name of the run that a pod or a Job belongs to.
	runLabel = "resizelet.test/run"
	// finalizer keeps a deleted pod's last status in the API.
	finalizer = "resizelet.test/parity"

	otherImage      = "resizelet.test/other:2"
	privateImage    = "private:1"
	sharedConfigMap = "settings"

	// longGrace outlasts every wait, so what ends within it was not ended by it.
	longGrace  = 3600
	shortGrace = 3
)

func (r *run) manifest() *v1.Pod {
	s := r.scenario
	pod := cluster.Pod(r.name)
	pod.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}
	pod.Namespace, pod.Labels = r.Namespace, map[string]string{runLabel: r.name}
	spec := &pod.Spec
	spec.RestartPolicy, spec.ShareProcessNamespace = s.Policy, &s.SharedPID
	spec.AutomountServiceAccountToken, spec.DNSPolicy = new(false), v1.DNSDefault
	spec.TerminationGracePeriodSeconds = new(int64(longGrace))
	if s.ShortGrace {
		spec.TerminationGracePeriodSeconds = new(int64(shortGrace))
	}
	settings := v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: r.dir}}
	if s.Owner != ownerFile {
		pod.Finalizers = []string{finalizer}
		settings = v1.VolumeSource{ConfigMap: &v1.ConfigMapVolumeSource{LocalObjectReference: v1.LocalObjectReference{Name: sharedConfigMap}}}
	}
	spec.Volumes = []v1.Volume{
		{Name: "test", VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: r.dir}}},
		{Name: "settings", VolumeSource: settings},
		{Name: "scratch", VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("64Ki"))}}},
	}
	if s.Volume != "" {
		spec.Volumes = append(spec.Volumes, v1.Volume{Name: dataVolume, VolumeSource: r.volumeSource()})
	}
	if s.Device == claimedDevice {
		spec.ResourceClaims = []v1.PodResourceClaim{{Name: claimName, ResourceClaimName: &r.name}}
	}
	if s.boundLater() {
		spec.NodeName, spec.SchedulerName = "", "none"
	}
	for _, c := range s.Containers {
		if c.PrivateImage {
			spec.ImagePullSecrets = []v1.LocalObjectReference{{Name: r.name}}
		}
		if c.Role == roleRegular {
			spec.Containers = append(spec.Containers, r.containerSpec(c))
		} else {
			spec.InitContainers = append(spec.InitContainers, r.containerSpec(c))
		}
	}
	switch s.Oddity {
	case tooLarge:
		spec.Containers[0].Resources = cluster.Resources("cpu=4000: memory=16Mi:48Mi")
	case wrongNode:
		spec.NodeSelector = map[string]string{"resizelet.test/pool": "other"}
	case badSysctl:
		spec.SecurityContext = &v1.PodSecurityContext{Sysctls: []v1.Sysctl{{Name: "kernel.msgmax", Value: "65536"}}}
	case longName:
		pod.Name = fmt.Sprintf("%s-%0*d", r.name, 221-len(r.name), 0)
	case hostNetwork:
		spec.HostNetwork = true
	case tooManyDevices: // see requestDevice
	}
	return pod
}

func puppetCommand(c container, what call) []string {
	return []string{"/test/puppet", "/test/socket", c.Name, string(what)}
}

func (r *run) containerSpec(c container) v1.Container {
	spec := v1.Container{
		Name: c.Name, Image: cluster.Busybox, Command: puppetCommand(c, callStart),
		VolumeMounts: []v1.VolumeMount{{Name: "test", MountPath: "/test"}},
	}
	if c.Role == roleEphemeral {
		return spec
	}
	spec.Resources = cluster.Resources("cpu=5m: memory=16Mi:48Mi")
	spec.VolumeMounts = append(spec.VolumeMounts, v1.VolumeMount{Name: "scratch", MountPath: "/scratch"})
	if c.SubPath {
		spec.VolumeMounts = append(spec.VolumeMounts, v1.VolumeMount{Name: "settings", MountPath: "/etc/colour", SubPath: "colour"})
		spec.Command = append(spec.Command, "read:/etc/colour")
	}
	if c.HasVolume {
		r.mountData(&spec)
	}
	if c.HasDevice {
		r.requestDevice(&spec)
	}
	if c.PrivateImage {
		spec.Image = r.privateRegistry.Host + "/" + privateImage
	}
	if c.has(callResize) {
		command := strings.Join(puppetCommand(c, callResize), ", ")
		spec.Env = []v1.EnvVar{{Name: "RESIZELET_ON_RESIZE", Value: "{exec: {command: [" + command + ", 'say:$(RESIZE_MEMORY_LIMIT)']}, timeoutSeconds: 20}"}}
	}
	switch c.Lacks {
	case imageInRegistry:
		spec.Image = r.registry.Host + "/" + r.lateImage()
	case imageOnNode:
		spec.Image, spec.ImagePullPolicy = "resizelet.test/"+r.lateImage(), v1.PullNever
	case validImageName:
		spec.Image = "resizelet.test/UPPER:1"
	case configMap:
		spec.EnvFrom = []v1.EnvFromSource{{ConfigMapRef: &v1.ConfigMapEnvSource{LocalObjectReference: v1.LocalObjectReference{Name: r.name}}}}
	case pullSecret, volumeImage:
	}
	if c.Role == roleSidecar {
		spec.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
	} else if c.Policy != "" {
		spec.RestartPolicy = &c.Policy
	}
	if c.RestartRule {
		spec.RestartPolicyRules = []v1.ContainerRestartRule{{
			Action:    v1.ContainerRestartRuleActionRestart,
			ExitCodes: &v1.ContainerRestartRuleOnExitCodes{Operator: v1.ContainerRestartRuleOnExitCodesOpIn, Values: []int32{ruleExitCode}},
		}}
	}
	if c.ResizeRestarts {
		spec.ResizePolicy = []v1.ContainerResizePolicy{{ResourceName: v1.ResourceMemory, RestartPolicy: v1.RestartContainer}}
	}
	spec.StartupProbe, spec.ReadinessProbe, spec.LivenessProbe = r.probe(c, callStartup), r.probe(c, callReadiness), r.probe(c, callLiveness)
	if c.has(callPostStart) || c.has(callPreStop) {
		spec.Lifecycle = &v1.Lifecycle{PostStart: r.hook(c, callPostStart), PreStop: r.hook(c, callPreStop)}
	}
	return spec
}

func (r *run) lateImage() string { return r.name + ":1" }

func (r *run) hook(c container, what call) *v1.LifecycleHandler {
	switch {
	case !c.has(what):
		return nil
	case c.Handlers[what].Exec:
		return &v1.LifecycleHandler{Exec: &v1.ExecAction{Command: puppetCommand(c, what)}}
	}
	return &v1.LifecycleHandler{HTTPGet: &v1.HTTPGetAction{
		Host: r.NodeIP, Port: intstr.FromInt(r.programs.port), Path: filepath.Join("/", c.Name, string(what)),
	}}
}

// probe is settled by one answer, however slow the machine.
func (r *run) probe(c container, what call) *v1.Probe {
	hook := r.hook(c, what)
	if hook == nil {
		return nil
	}
	probe := &v1.Probe{
		ProbeHandler:  v1.ProbeHandler{Exec: hook.Exec, HTTPGet: hook.HTTPGet},
		PeriodSeconds: 1, TimeoutSeconds: 120, FailureThreshold: 1,
	}
	if hook.Exec != nil {
		probe.PeriodSeconds = 2 // each costs a run of runc
	}
	if c.Handlers[what].Reply == blocks {
		probe.FailureThreshold = longGrace
	}
	return probe
}

// job runs the pod once, and fails with a reason of its own if a container was killed.
func job(pod *v1.Pod) *batchv1.Job {
	return &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Labels: pod.Labels},
		Spec: batchv1.JobSpec{
			BackoffLimit: new(int32(0)),
			Template:     v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Finalizers: pod.Finalizers}, Spec: pod.Spec},
			PodFailurePolicy: &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
				Action:      batchv1.PodFailurePolicyActionFailJob,
				OnExitCodes: &batchv1.PodFailurePolicyOnExitCodesRequirement{Operator: batchv1.PodFailurePolicyOnExitCodesOpIn, Values: []int32{137}},
			}}},
		},
	}
}
