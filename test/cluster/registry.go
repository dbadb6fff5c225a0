package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"syscall"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/resizelet/resizelet/test/cluster/tools"
)

// Registry is a real image registry on loopback. A proxy in front of it checks
// the login, counts pulls and can block them.
type Registry struct {
	// Host is the address that image names and pull secrets use.
	Host string

	env     *Env
	backend *http.Client

	mu    sync.Mutex
	pulls int
	open  chan struct{} // closed unless pulls are blocked
}

// Login is what a Registry asks of a pull. The zero value lets anyone in.
type Login struct{ User, Password string }

// StartRegistry starts an empty registry for the test. It needs Options.Registry.
func (e *Env) StartRegistry(login Login) *Registry {
	e.t.Helper()
	if !e.options.Registry {
		e.t.Fatalf("StartRegistry needs Options.Registry")
	}
	dir := e.TempDir()
	socket := dir + "/sock"
	config := fmt.Sprintf("{version: 0.1, storage: {filesystem: {rootdirectory: %q}}, http: {net: unix, addr: %q, relativeurls: true}}", dir, socket)
	server, err := launch("registry", nil, "docker-registry", "serve", e.WriteFile("registry.yaml", []byte(config)))
	e.Must(err)
	e.t.Cleanup(func() { e.Must(server.stop(e.waitContext(), syscall.SIGKILL)) })

	r := &Registry{env: e, backend: &http.Client{Transport: unixTransport(socket)}, open: make(chan struct{})}
	close(r.open)
	e.Must(server.await(e.waitContext(), func(ctx context.Context) error {
		_, err := r.send(ctx, http.MethodGet, "/v2/", "", nil)
		return err
	}))
	r.Host = e.serve(r.handler(login))
	r.standInFor(r.Host)
	return r
}

// serve answers until the test ends, at a loopback address that the node can reach.
func (e *Env) serve(handler http.Handler) (address string) {
	e.t.Helper()
	host := "127.0.0.1"
	if e.options.Guest {
		host = NodeIP // on the loopback device outside the guest
	}
	listener, err := net.Listen("tcp", host+":0")
	e.Must(err)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }() // it ends with Close
	e.t.Cleanup(func() { e.Must(server.Close()) })
	return listener.Addr().String()
}

// registriesDir tells containerd where each registry is.
const registriesDir = Dir + "/registries"

// standInFor makes the runtime ask this registry, and no other, for a host's images.
func (r *Registry) standInFor(host string) {
	e := r.env
	e.t.Helper()
	dir := registriesDir + "/" + host
	e.Must(os.MkdirAll(dir, 0o755))
	// containerd 1.x ignores a file that has no host table.
	e.Must(os.WriteFile(dir+"/hosts.toml", fmt.Appendf(nil, "server = %q\n[host]\n", "http://"+r.Host), 0o644))
	if e.options.Guest {
		e.Must(e.Guest.Copy(e.waitContext(), Dir, Dir, "registries"))
	}
}

// PushAs is Push for an image whose Name has another host, for which the registry then stands in.
// The host must be under .test, so that a runtime which misses the alias asks no real one.
func (r *Registry) PushAs(image Image) string {
	r.env.t.Helper()
	name := image.Name
	host, rest, _ := strings.Cut(name, "/")
	if !strings.HasSuffix(host, ".test") {
		r.env.t.Fatalf("the host of the image %s is not under .test", name)
	}
	r.standInFor(host)
	image.Name = rest
	r.Push(image)
	return name
}

func (r *Registry) handler(login Login) http.HandlerFunc {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "registry"})
	proxy.Transport = r.backend.Transport
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, err error) {
		http.Error(w, err.Error(), http.StatusBadGateway)
	}
	return func(w http.ResponseWriter, request *http.Request) {
		if user, password, _ := request.BasicAuth(); login != (Login{}) && login != (Login{user, password}) {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			http.Error(w, "wrong login", http.StatusUnauthorized)
			return
		}
		r.mu.Lock()
		// A pull begins by resolving its reference with HEAD.
		if request.Method == http.MethodHead && strings.Contains(request.URL.Path, "/manifests/") {
			r.pulls++
		}
		open := r.open
		r.mu.Unlock()
		select {
		case <-open:
			proxy.ServeHTTP(w, request)
		case <-request.Context().Done():
		}
	}
}

// Pulls counts the pulls that have begun with the right login.
func (r *Registry) Pulls() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pulls
}

// BlockPulls makes every pull hang until release is called.
func (r *Registry) BlockPulls() (release func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	open := make(chan struct{})
	r.open = open
	return sync.OnceFunc(func() { close(open) })
}

// Push builds an image whose Name is a repository and tag, such as app:1, and
// returns the name to pull it by. A tag can be pushed again.
func (r *Registry) Push(image Image) string {
	e := r.env
	e.t.Helper()
	repository, tag, ok := strings.Cut(image.Name, ":")
	if !ok {
		e.t.Fatalf("the image name %q has no tag", image.Name)
	}
	image.Name = r.Host + "/" + image.Name
	cache, err := tools.Open()
	e.Must(err)
	layers, err := image.layers(cache, binDir+"/busybox", e.TempDir()+"/program")
	e.Must(err)

	type descriptor struct {
		MediaType string `json:"mediaType"`
		Digest    string `json:"digest"`
		Size      int    `json:"size"`
	}
	upload := func(mediaType string, blob []byte) descriptor {
		e.t.Helper()
		header, err := r.send(e.waitContext(), http.MethodPost, "/v2/"+repository+"/blobs/uploads/", "", nil)
		e.Must(err)
		digest := digestOf(blob)
		_, err = r.send(e.waitContext(), http.MethodPut, header.Get("Location")+"&digest="+digest, "application/octet-stream", blob)
		e.Must(err)
		return descriptor{mediaType, digest, len(blob)}
	}
	manifest := struct {
		SchemaVersion int          `json:"schemaVersion"`
		MediaType     string       `json:"mediaType"`
		Config        descriptor   `json:"config"`
		Layers        []descriptor `json:"layers"`
	}{2, ocispec.MediaTypeImageManifest, upload(ocispec.MediaTypeImageConfig, image.configFile(layers)), nil}
	for _, layer := range layers {
		manifest.Layers = append(manifest.Layers, upload(ocispec.MediaTypeImageLayer, layer))
	}
	_, err = r.send(e.waitContext(), http.MethodPut, "/v2/"+repository+"/manifests/"+tag, manifest.MediaType, must(json.Marshal(manifest)))
	e.Must(err)
	return image.Name
}

// send makes a request of the registry itself, past the proxy.
func (r *Registry) send(ctx context.Context, method, path, contentType string, body []byte) (http.Header, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://registry"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", contentType)
	response, err := r.backend.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode >= http.StatusMultipleChoices {
		text, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, response.Status, text)
	}
	return response.Header, nil
}

func unixTransport(socket string) *http.Transport {
	return &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}
}
