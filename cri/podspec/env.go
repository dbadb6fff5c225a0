package podspec

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// maxProcessText bounds a container's environment, and its command line. Linux
// starts no process with more, and a few lines of $(A)$(A) could otherwise take
// all of the node's memory.
const maxProcessText = 6 << 20

// Expand replaces each $(NAME) that lookup knows, and each $$ with $. All else
// stays as it is written, and what is put in is not read again.
func Expand(text string, lookup func(name string) (string, bool)) string {
	var out strings.Builder
	lastClose := strings.LastIndexByte(text, ')')
	for rest := text; ; {
		before, after, found := strings.Cut(rest, "$")
		out.WriteString(before)
		switch {
		case !found:
			return out.String()
		case strings.HasPrefix(after, "(") && len(text)-len(after) < lastClose:
			var name string
			name, rest, _ = strings.Cut(after[1:], ")")
			value, known := lookup(name)
			if !known {
				value = "$(" + name + ")"
			}
			out.WriteString(value)
		default:
			out.WriteByte('$')
			rest = strings.TrimPrefix(after, "$")
		}
	}
}

// budget is how many more bytes a process can be given.
type budget int

func (b *budget) expand(text string, lookup func(string) (string, bool)) string {
	return Expand(text, func(name string) (string, bool) {
		value, known := lookup(name)
		if *b -= budget(len(value)); *b < 0 {
			return "", true
		}
		return value, known
	})
}

func (b *budget) check(what string) error {
	if *b < 0 {
		return fmt.Errorf("%s takes the container past %d MiB, which no process can be started with", what, maxProcessText>>20)
	}
	return nil
}

// Sources are what variables are drawn from, beside the pod. ConfigMap and Secret
// look in the pod's namespace, and report absence as the API does.
type Sources struct {
	ConfigMap       func(name string) (*v1.ConfigMap, error)
	Secret          func(name string) (*v1.Secret, error)
	File            func(volume, path string, limit int64) ([]byte, error)
	Links           Environment // from ServiceLinks
	PodIPs, HostIPs []string
	Allocatable     v1.ResourceList
}

// Environment is a container's variables, by name.
type Environment map[string]string

// Lookup is for Expand.
func (e Environment) Lookup(name string) (string, bool) {
	value, ok := e[name]
	return value, ok
}

// Env works out a container's variables: those of Services, then envFrom, then
// env, with the later winning. Its errors hold no variable's value.
func Env(pod *v1.Pod, c *v1.Container, from Sources) (Environment, error) {
	env, left := Environment{}, budget(maxProcessText)
	maps.Copy(env, from.Links)
	for _, source := range c.EnvFrom {
		data, err := from.whole(source)
		if err != nil {
			return nil, err
		}
		for key, value := range data {
			env[source.Prefix+key] = value
			left -= budget(len(source.Prefix) + len(key) + len(value))
		}
		if err := left.check("envFrom"); err != nil {
			return nil, err
		}
	}
	for _, v := range c.Env {
		if v.Value != "" || v.ValueFrom == nil {
			env[v.Name] = left.expand(v.Value, env.Lookup)
		} else if value, found, err := from.one(pod, c, v.ValueFrom); err != nil {
			return nil, err
		} else if found {
			env[v.Name] = value
			left -= budget(len(value))
		}
		if err := left.check("variable " + v.Name); err != nil {
			return nil, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		// Some runtimes would quote the value, perhaps a secret, in their refusal.
		if strings.ContainsRune(env[name], 0) {
			return nil, fmt.Errorf("variable %s holds a NUL byte, which no environment can: mount it as a file", name)
		}
	}
	return env, nil
}

func (s Sources) whole(source v1.EnvFromSource) (map[string]string, error) {
	switch {
	case source.ConfigMapRef != nil:
		return s.configMap(source.ConfigMapRef.Name, source.ConfigMapRef.Optional)
	case source.SecretRef != nil:
		return s.secret(source.SecretRef.Name, source.SecretRef.Optional)
	}
	return nil, nil
}

func (s Sources) configMap(name string, optional *bool) (map[string]string, error) {
	object, err := s.ConfigMap(name)
	if err != nil {
		return nil, unlessOptional(err, optional)
	}
	return object.Data, nil
}

func (s Sources) secret(name string, optional *bool) (map[string]string, error) {
	object, err := s.Secret(name)
	if err != nil {
		return nil, unlessOptional(err, optional)
	}
	data := make(map[string]string, len(object.Data))
	for key, value := range object.Data {
		data[key] = string(value)
	}
	return data, nil
}

// unlessOptional lets an optional object be absent, but not out of reach.
func unlessOptional(err error, optional *bool) error {
	if ptr.Deref(optional, false) && apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (s Sources) one(pod *v1.Pod, c *v1.Container, ref *v1.EnvVarSource) (value string, found bool, err error) {
	pick := func(kind, name, key string, optional *bool, fetch func(string, *bool) (map[string]string, error)) {
		var data map[string]string
		if data, err = fetch(name, optional); err != nil {
			return
		}
		if value, found = data[key]; !found && !ptr.Deref(optional, false) {
			err = fmt.Errorf("couldn't find key %s in %s %s/%s", key, kind, pod.Namespace, name)
		}
	}
	found = true
	switch m, secret := ref.ConfigMapKeyRef, ref.SecretKeyRef; {
	case m != nil:
		pick("ConfigMap", m.Name, m.Key, m.Optional, s.configMap)
	case secret != nil:
		pick("Secret", secret.Name, secret.Key, secret.Optional, s.secret)
	case ref.FileKeyRef != nil:
		return s.fileKey(ref.FileKeyRef)
	case ref.FieldRef != nil:
		value, err = s.field(pod, ref.FieldRef.FieldPath)
	case ref.ResourceFieldRef != nil:
		value, err = ResourceField(pod, c.Name, ref.ResourceFieldRef, s.Allocatable)
	default:
		err = fmt.Errorf("container %s has a valueFrom of a kind that resizelet does not support", c.Name)
	}
	return value, found, err
}

func (s Sources) field(pod *v1.Pod, path string) (string, error) {
	switch path {
	case "status.podIP":
		return cmp.Or(s.PodIPs...), nil
	case "status.podIPs":
		return strings.Join(s.PodIPs, ","), nil
	case "status.hostIP":
		return cmp.Or(s.HostIPs...), nil
	case "status.hostIPs":
		return strings.Join(s.HostIPs, ","), nil
	}
	return Field(pod, path)
}

// ServiceLinks describes the apiserver's Service and, unless the pod declines,
// those of its namespace. One of those that is named "kubernetes" wins.
func ServiceLinks(pod *v1.Pod, all []*v1.Service) Environment {
	links := ptr.Deref(pod.Spec.EnableServiceLinks, v1.DefaultEnableServiceLinks)
	chosen := map[string]*v1.Service{}
	for _, s := range all {
		reachable := s.Spec.ClusterIP != "" && s.Spec.ClusterIP != v1.ClusterIPNone && len(s.Spec.Ports) > 0
		apiserver := s.Namespace == metav1.NamespaceDefault && s.Name == "kubernetes"
		if reachable && (links && s.Namespace == pod.Namespace || apiserver && chosen[s.Name] == nil) {
			chosen[s.Name] = s
		}
	}
	shout := func(name string) string { return strings.ToUpper(strings.ReplaceAll(name, "-", "_")) }
	env := Environment{}
	for _, name := range slices.Sorted(maps.Keys(chosen)) {
		prefix, ip := shout(name), chosen[name].Spec.ClusterIP
		env[prefix+"_SERVICE_HOST"] = ip
		for i, p := range chosen[name].Spec.Ports {
			port := strconv.Itoa(int(p.Port))
			protocol := strings.ToLower(string(cmp.Or(p.Protocol, v1.ProtocolTCP)))
			url := protocol + "://" + net.JoinHostPort(ip, port)
			if i == 0 {
				env[prefix+"_SERVICE_PORT"], env[prefix+"_PORT"] = port, url
			}
			if p.Name != "" {
				env[prefix+"_SERVICE_PORT_"+shout(p.Name)] = port
			}
			link := prefix + "_PORT_" + port + "_" + shout(protocol)
			env[link], env[link+"_PROTO"], env[link+"_PORT"], env[link+"_ADDR"] = url, protocol, port, ip
		}
	}
	return env
}
