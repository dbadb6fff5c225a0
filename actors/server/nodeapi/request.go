package nodeapi

import (
	"net/http"
	"net/url"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/podcache"
)

// findPod returns the pod that the request's path names.
func (s *Server) findPod(r *http.Request) (*podcache.Pod, error) {
	namespace, name := r.PathValue("namespace"), r.PathValue("pod")
	pod, ok := s.opts.Pods.ByName(namespace, name)
	if uid := r.PathValue("uid"); uid != "" {
		pod, ok = s.opts.Pods.ByUID(types.UID(uid))
	}
	if !ok || pod.Namespace != namespace || pod.Name != name {
		return nil, statusErrorf(http.StatusNotFound, "pod %q does not exist in namespace %q on this node", name, namespace)
	}
	return pod, nil
}

// findContainer returns the pod and the container that the request's path names.
func (s *Server) findContainer(r *http.Request) (*podcache.Pod, *v1.Container, error) {
	pod, err := s.findPod(r)
	if err != nil {
		return nil, nil, err
	}
	name := r.PathValue("container")
	container := podutil.FindContainer(pod.Pod, name)
	if container == nil {
		return nil, nil, statusErrorf(http.StatusNotFound, "container %q not found in pod %q", name, pod.Name)
	}
	return pod, container, nil
}

// query reads a request's parameters and keeps the first error.
type query struct {
	values url.Values
	err    error
}

func (q *query) reject(name, want string) {
	if q.err == nil {
		q.err = statusErrorf(http.StatusBadRequest, "%s=%.64q: want %s", name, q.values.Get(name), want)
	}
}

func (q *query) flag(name string) bool {
	text := q.values.Get(name)
	on, err := strconv.ParseBool(text)
	if err != nil && text != "" {
		q.reject(name, "true or false")
	}
	return on
}

// number returns nil for a parameter that is absent.
func (q *query) number(name string, least int64) *int64 {
	if !q.values.Has(name) {
		return nil
	}
	n, err := strconv.ParseInt(q.values.Get(name), 10, 64)
	if err != nil || n < least {
		q.reject(name, "a whole number from "+strconv.FormatInt(least, 10)+" up")
	}
	return &n
}

func (q *query) instant(name string) time.Time {
	t, err := time.Parse(time.RFC3339, q.values.Get(name))
	if err != nil && q.values.Has(name) {
		q.reject(name, "an RFC 3339 time")
	}
	return t
}
