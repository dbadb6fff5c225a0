package cost

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

const (
	maxProbeText      = 8 << 10
	maxOutput         = 256
	maxTimeoutSeconds = 30
)

type spec struct {
	v1.Probe  `json:",inline"`
	Container string `json:"container"`
}

// parseProbe reads a probe's text, and fills in the time-out.
func parseProbe(text string) (s spec, err error) {
	if len(text) > maxProbeText {
		return s, fmt.Errorf("the text has %d bytes, and the limit is %d", len(text), maxProbeText)
	}
	if err := yaml.UnmarshalStrict([]byte(text), &s); err != nil {
		return s, fmt.Errorf("the text is not a probe in JSON or YAML: %.300s", err.Error())
	}
	if err := s.check(); err != nil {
		return s, err
	}
	s.TimeoutSeconds = cmp.Or(s.TimeoutSeconds, 1)
	return s, nil
}

func (s spec) check() error {
	switch get := s.HTTPGet; {
	case s.TCPSocket != nil || s.GRPC != nil:
		return errors.New("tcpSocket and grpc give no output; use httpGet or exec")
	case (s.Exec == nil) == (get == nil):
		return errors.New("a probe needs exactly one of httpGet and exec")
	case s.Exec != nil && len(s.Exec.Command) == 0:
		return errors.New("exec.command is empty")
	case get != nil && get.Host != "":
		return errors.New("httpGet.host cannot be set: the probe goes to the pod's own address")
	case get != nil && get.Port.IntVal == 0 && get.Port.StrVal == "":
		return errors.New("httpGet.port is missing")
	case get != nil && !slices.Contains([]string{"", "HTTP", "HTTPS"}, strings.ToUpper(string(get.Scheme))):
		return errors.New("httpGet.scheme must be HTTP or HTTPS")
	case s.TimeoutSeconds < 0 || s.TimeoutSeconds > maxTimeoutSeconds:
		return fmt.Errorf("timeoutSeconds must be from 1 to %d", maxTimeoutSeconds)
	case s.PeriodSeconds < 0 || s.InitialDelaySeconds < 0:
		return errors.New("periodSeconds and initialDelaySeconds cannot be negative")
	}
	return nil
}

// containerIn lets a port stand for its container, so that an injected proxy
// does not break an HTTP probe.
func (s spec) containerIn(pod *v1.Pod) (string, error) {
	if s.Container != "" {
		// An ephemeral container came later than the probe, and is someone else's.
		ephemeral := slices.ContainsFunc(pod.Spec.EphemeralContainers, func(c v1.EphemeralContainer) bool { return c.Name == s.Container })
		if ephemeral || podutil.FindContainer(pod, s.Container) == nil {
			return "", fmt.Errorf("the pod has no container %.64q", s.Container)
		}
		return s.Container, nil
	}
	for _, c := range pod.Spec.Containers {
		if len(pod.Spec.Containers) == 1 || slices.ContainsFunc(c.Ports, s.asks) {
			return c.Name, nil
		}
	}
	return "", errors.New("the pod has several containers, so the probe needs a container")
}

func (s spec) asks(port v1.ContainerPort) bool {
	return s.HTTPGet != nil && (s.HTTPGet.Port.String() == port.Name || s.HTTPGet.Port.IntValue() == int(port.ContainerPort))
}

// parseCost reads a probe's output. Its error does not repeat it.
func parseCost(output []byte) (int32, error) {
	cost, err := strconv.ParseInt(strings.TrimSpace(string(output)), 10, 32)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return 0, errors.New("the output is out of range: a cost is from -2147483648 to 2147483647")
	case err != nil:
		return 0, errors.New("the output is not one integer")
	}
	return int32(cost), nil
}

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }
