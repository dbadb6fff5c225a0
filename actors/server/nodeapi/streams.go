package nodeapi

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/proxy"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/streaming/pkg/httpstream"
)

// Runtime prepares streams. Each call returns a URL on the runtime's own
// streaming server that is good for one connection.
type Runtime interface {
	Exec(context.Context, *runtimeapi.ExecRequest) (string, error)
	Attach(context.Context, *runtimeapi.AttachRequest) (string, error)
	PortForward(context.Context, *runtimeapi.PortForwardRequest) (string, error)
}

// prepareTimeout bounds the call for a URL, never the stream itself.
const prepareTimeout = 30 * time.Second

// session is an exec or an attach.
type session struct {
	container                  *v1.Container
	id                         string
	stdin, stdout, stderr, tty bool
}

func (s *Server) newSession(r *http.Request) (session, error) {
	pod, container, err := s.findContainer(r)
	if err != nil {
		return session{}, err
	}
	q, instance := query{values: r.URL.Query()}, pod.Containers[container.Name].Current
	asked := session{
		container: container, id: instance.ID, tty: q.flag(v1.ExecTTYParam),
		stdin: q.flag(v1.ExecStdinParam), stdout: q.flag(v1.ExecStdoutParam), stderr: q.flag(v1.ExecStderrParam),
	}
	switch {
	case q.err != nil:
		return session{}, q.err
	case !asked.stdin && !asked.stdout && !asked.stderr:
		return session{}, statusErrorf(http.StatusBadRequest, "ask for at least one of input, output and error")
	case !instance.Running:
		return session{}, statusErrorf(http.StatusBadRequest, "container %q in pod %q is not running", container.Name, pod.Name)
	}
	return asked, nil
}

func (s *Server) exec(w http.ResponseWriter, r *http.Request) error {
	asked, err := s.newSession(r)
	if err != nil {
		return err
	}
	command := r.URL.Query()[v1.ExecCommandParam]
	if len(command) == 0 {
		return statusErrorf(http.StatusBadRequest, "no command was given")
	}
	return relay(w, r, func(ctx context.Context) (string, error) {
		return s.opts.Runtime.Exec(ctx, &runtimeapi.ExecRequest{
			ContainerId: asked.id, Cmd: command, Tty: asked.tty,
			Stdin: asked.stdin, Stdout: asked.stdout, Stderr: asked.stderr && !asked.tty, // a terminal has one output
		})
	})
}

func (s *Server) attach(w http.ResponseWriter, r *http.Request) error {
	asked, err := s.newSession(r)
	if err != nil {
		return err
	}
	// The container has a terminal or has none, whatever the caller would like.
	tty := asked.container.TTY
	return relay(w, r, func(ctx context.Context) (string, error) {
		return s.opts.Runtime.Attach(ctx, &runtimeapi.AttachRequest{
			ContainerId: asked.id, Tty: tty,
			Stdin: asked.stdin, Stdout: asked.stdout, Stderr: asked.stderr && !asked.tty && !tty,
		})
	})
}

func (s *Server) portForward(w http.ResponseWriter, r *http.Request) error {
	pod, err := s.findPod(r)
	if err != nil {
		return err
	}
	if pod.SandboxID == "" {
		return statusErrorf(http.StatusBadRequest, "pod %q is not running", pod.Name)
	}
	// A WebSocket names its ports here. SPDY names them stream by stream.
	var ports []int32
	for _, list := range r.URL.Query()[v1.PortHeader] {
		for text := range strings.SplitSeq(list, ",") {
			number, err := strconv.ParseUint(text, 10, 16)
			if err != nil || number == 0 {
				return statusErrorf(http.StatusBadRequest, "port=%.64q: want a number from 1 to 65535", text)
			}
			ports = append(ports, int32(number))
		}
	}
	return relay(w, r, func(ctx context.Context) (string, error) {
		return s.opts.Runtime.PortForward(ctx, &runtimeapi.PortForwardRequest{PodSandboxId: pod.SandboxID, Port: ports})
	})
}

// relay joins the caller to the runtime's streaming server, byte for byte, so
// the two settle on a protocol between themselves.
func relay(w http.ResponseWriter, r *http.Request, prepare func(context.Context) (string, error)) error {
	if !httpstream.IsUpgradeRequest(r) {
		return statusErrorf(http.StatusBadRequest, "this route needs an upgrade to SPDY or WebSocket")
	}
	ctx, cancel := context.WithTimeout(r.Context(), prepareTimeout)
	defer cancel()
	stream, err := prepare(ctx)
	if err != nil {
		return fmt.Errorf("ask the runtime for a stream: %w", err)
	}
	location, err := url.Parse(stream)
	if err != nil || location.Host == "" {
		return statusErrorf(http.StatusBadGateway, "the runtime gave no usable address for the stream")
	}
	proxy.NewUpgradeAwareHandler(location, nil, false, true, relayFailure{}).ServeHTTP(w, r)
	return nil
}

type relayFailure struct{}

func (relayFailure) Error(w http.ResponseWriter, _ *http.Request, err error) {
	writeError(w, statusErrorf(http.StatusBadGateway, "reach the runtime's streaming server: %v", err))
}
