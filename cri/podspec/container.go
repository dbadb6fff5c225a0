package podspec

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/paths"
)

// Run is what one run of a container has beside its spec.
type Run struct {
	Attempt  uint32
	ImageRef string
	Image    *runtimeapi.Image // for its user
	Env      Environment
	TargetID string // of the container whose processes an ephemeral one is to see
}

// Container is the config of one run of a container, all but its mounts.
func (n Node) Container(pod *v1.Pod, c *v1.Container, run Run) (*runtimeapi.ContainerConfig, error) {
	security, err := n.containerSecurity(pod, c, run.Image)
	if err != nil {
		return nil, err
	}
	if run.TargetID != "" {
		security.NamespaceOptions.Pid, security.NamespaceOptions.TargetId = runtimeapi.NamespaceMode_TARGET, run.TargetID
	}
	config := &runtimeapi.ContainerConfig{
		Metadata:    &runtimeapi.ContainerMetadata{Name: c.Name, Attempt: run.Attempt},
		Image:       &runtimeapi.ImageSpec{Image: run.ImageRef, UserSpecifiedImage: c.Image},
		WorkingDir:  c.WorkingDir,
		Labels:      containerLabels(pod, c),
		Annotations: containerAnnotations(pod, c, run.Attempt),
		LogPath:     paths.LogFile(c.Name, run.Attempt),
		Stdin:       c.Stdin,
		StdinOnce:   c.StdinOnce,
		Tty:         c.TTY,
		Linux:       &runtimeapi.LinuxContainerConfig{Resources: n.startResources(pod, c), SecurityContext: security},
	}
	if config.StopSignal, err = stopSignal(c); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(run.Env)) {
		config.Envs = append(config.Envs, &runtimeapi.KeyValue{Key: name, Value: []byte(run.Env[name])})
	}
	left := budget(maxProcessText)
	for _, word := range c.Command {
		config.Command = append(config.Command, left.expand(word, run.Env.Lookup))
	}
	for _, word := range c.Args {
		config.Args = append(config.Args, left.expand(word, run.Env.Lookup))
	}
	if err := left.check("the command line"); err != nil {
		return nil, err
	}
	return config, nil
}

// Target names the container whose processes an ephemeral one asks to see, if any.
func Target(pod *v1.Pod, container string) string {
	for i := range pod.Spec.EphemeralContainers {
		if e := &pod.Spec.EphemeralContainers[i]; e.Name == container {
			return e.TargetContainerName
		}
	}
	return ""
}
