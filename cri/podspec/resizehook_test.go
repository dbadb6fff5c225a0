package podspec

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
)

func hookIn(text string) (*ResizeHook, error) {
	return ResizeHookOf(&v1.Container{
		Ports: []v1.ContainerPort{{Name: "admin", ContainerPort: 81}, {ContainerPort: 80}},
		Env:   []v1.EnvVar{{Name: ResizeHookVariable, Value: "overridden"}, {Name: ResizeHookVariable, Value: text}},
	})
}

func TestResizeHookGetsItsFigures(t *testing.T) {
	size := resources.Size{resources.CPU: {Request: resources.Exactly(250)}, resources.Memory: {Limit: resources.Exactly(1 << 30)}}
	node := resources.Requests{resources.CPU: 4000, resources.Memory: 8 << 30}
	const script = `echo $$ $(id -u) $(( $(RESIZE_MEMORY_LIMIT) / 2 )) $(RESIZE_MEMORY_REQUEST) $(RESIZE_CPU_LIMIT) $(RESIZE_CPU_REQUEST)`
	for _, text := range []string{
		`{exec: {command: [sh, '` + script + `']}}`,
		`{"exec": {"command": ["sh", "` + script + `"]}}`,
		"\ufeffexec:\r\n  command:\r\n  - sh\r\n  - " + script + "\r\n",
	} {
		h, err := hookIn(text)
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		h.At(resources.Size{}, node) // which must leave the hook as it is
		want := []string{"sh", "echo $$ $(id -u) $(( 1073741824 / 2 )) 0 4000 250"}
		if got := h.At(size, node).Exec.Command; !slices.Equal(got, want) || h.TimeoutSeconds != 10 {
			t.Errorf("%q runs %q within %d s", text, got, h.TimeoutSeconds)
		}
	}
	h, err := hookIn(`{httpGet: {port: admin, path: '/size?m=$(RESIZE_MEMORY_LIMIT)', httpHeaders: [{name: CPU, value: $(RESIZE_CPU_REQUEST)}]}, timeoutSeconds: 3}`)
	if err != nil {
		t.Fatal(err)
	}
	if get := h.At(size, node).HTTPGet; get.Path != "/size?m=1073741824" || get.HTTPHeaders[0].Value != "250" || h.TimeoutSeconds != 3 {
		t.Errorf("it gets %v within %d s", get, h.TimeoutSeconds)
	}
}

func TestInvalidResizeHooks(t *testing.T) {
	for text, want := range map[string]string{
		`redis-cli ping`:                     "cannot unmarshal string",
		`{exec: {command: [a]}`:              "yaml:",
		`{exec: {command: [a]}, timeout: 3}`: `unknown field "timeout"`,
		`{sleep: {seconds: 1}}`:              `unknown field "sleep"`,
		`{}`:                                 "either exec or httpGet",
		`{exec: {command: [a]}, httpGet: {port: 80}}`: "either exec or httpGet",
		`{exec: {}}`: "needs a command",
		`{exec: {command: [a]}, timeoutSeconds: -1}`:     "from 1 to 600",
		`{exec: {command: [a]}, timeoutSeconds: 601}`:    "from 1 to 600",
		`{httpGet: {port: 80, host: elsewhere.invalid}}`: "host is not allowed",
		`{httpGet: {port: 80, scheme: ftp}}`:             "HTTP or HTTPS",
		`{httpGet: {path: /}}`:                           "httpGet.port",
		`{httpGet: {port: web}}`:                         "httpGet.port",
		strings.Repeat("[", 20_000):                      "longer than 16 KiB",
	} {
		if h, err := hookIn(text); h != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s gives %v, %v; want %q", text, h, err, want)
		}
	}
	if _, err := ResizeHookOf(&v1.Container{Env: []v1.EnvVar{{Name: ResizeHookVariable, ValueFrom: &v1.EnvVarSource{}}}}); err == nil {
		t.Error("valueFrom is taken")
	}
	if h, err := hookIn(" \n"); h != nil || err != nil {
		t.Errorf("a blank value gives %v, %v", h, err)
	}
}
