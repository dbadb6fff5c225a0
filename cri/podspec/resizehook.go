package podspec

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/actors/core/resources"
)

// ResizeHookVariable is the variable in which a container declares its resize hook.
const ResizeHookVariable = "RESIZELET_ON_RESIZE"

const (
	maxResizeHookText        = 16 << 10
	defaultResizeHookSeconds = 10
	maxResizeHookSeconds     = 600
)

// ResizeHook is how a container wants to be told its size. It has one handler.
type ResizeHook struct {
	Exec           *v1.ExecAction    `json:"exec"`
	HTTPGet        *v1.HTTPGetAction `json:"httpGet"`
	TimeoutSeconds int32             `json:"timeoutSeconds"`
}

// ResizeHookOf reads a container's hook, which is nil if it declares none.
func ResizeHookOf(c *v1.Container) (*ResizeHook, error) {
	var variable v1.EnvVar
	for _, v := range c.Env {
		if v.Name == ResizeHookVariable { // the last wins, as in the environment
			variable = v
		}
	}
	switch {
	case variable.ValueFrom != nil:
		return nil, errors.New("it must be a literal value, not valueFrom")
	case len(variable.Value) > maxResizeHookText:
		return nil, fmt.Errorf("it is longer than %d KiB", maxResizeHookText>>10)
	case strings.TrimSpace(variable.Value) == "":
		return nil, nil
	}
	var h ResizeHook
	if err := yaml.UnmarshalStrict([]byte(variable.Value), &h); err != nil {
		return nil, err
	}
	if h.TimeoutSeconds == 0 {
		h.TimeoutSeconds = defaultResizeHookSeconds
	}
	if err := h.validate(c); err != nil {
		return nil, err
	}
	return &h, nil
}

func (h *ResizeHook) validate(c *v1.Container) error {
	switch get := h.HTTPGet; {
	case h.TimeoutSeconds < 0 || h.TimeoutSeconds > maxResizeHookSeconds:
		return fmt.Errorf("timeoutSeconds must be from 1 to %d", maxResizeHookSeconds)
	case (h.Exec == nil) == (get == nil):
		return errors.New("it needs either exec or httpGet")
	case get == nil && len(h.Exec.Command) == 0:
		return errors.New("exec needs a command")
	case get == nil:
	// Pod Security admission keeps probes and hooks from sending the node to other
	// hosts, and cannot look into a variable.
	case get.Host != "":
		return errors.New("httpGet.host is not allowed: the request goes to the pod's own address")
	case get.Scheme != "" && get.Scheme != v1.URISchemeHTTP && get.Scheme != v1.URISchemeHTTPS:
		return errors.New("httpGet.scheme must be HTTP or HTTPS")
	case !hasPort(c, get.Port):
		return errors.New("httpGet.port must be a port number, or the name of one of the container's ports")
	}
	return nil
}

func hasPort(c *v1.Container, port intstr.IntOrString) bool {
	number := port.IntValue()
	return number >= 1 && number <= 65535 ||
		port.StrVal != "" && slices.ContainsFunc(c.Ports, func(p v1.ContainerPort) bool { return p.Name == port.StrVal })
}

// At returns the hook's handler with a size put in. An absent limit reads as the
// node's allocatable, as in the downward API.
//
// All other text stays as it is. Expand would take the $(( of a shell's arithmetic for
// the start of a variable, and so miss the one inside.
func (h *ResizeHook) At(size resources.Size, allocatable resources.Requests) v1.ProbeHandler {
	var pairs []string
	for _, r := range resources.All {
		limit, prefix := size[r].Limit.Value(), "$(RESIZE_"+strings.ToUpper(r.String())
		if limit == 0 {
			limit = allocatable[r]
		}
		pairs = append(pairs, prefix+"_LIMIT)", strconv.FormatInt(limit, 10), prefix+"_REQUEST)", strconv.FormatInt(size[r].Request.Value(), 10))
	}
	figures := strings.NewReplacer(pairs...)
	handler := v1.ProbeHandler{Exec: h.Exec.DeepCopy(), HTTPGet: h.HTTPGet.DeepCopy()}
	if exec := handler.Exec; exec != nil {
		for i, word := range exec.Command {
			exec.Command[i] = figures.Replace(word)
		}
	}
	if get := handler.HTTPGet; get != nil {
		get.Path = figures.Replace(get.Path)
		for i, header := range get.HTTPHeaders {
			get.HTTPHeaders[i].Value = figures.Replace(header.Value)
		}
	}
	return handler
}
