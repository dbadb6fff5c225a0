package podspec

import (
	"errors"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestExpand(t *testing.T) {
	env := Environment{"A": "1", "LOOP": "$(A)", "EMPTY": ""}
	for in, want := range map[string]string{
		"":             "",
		"x$(A)y$(A)":   "x1y1",
		"$(EMPTY)":     "",
		"$(LOOP)":      "$(A)",
		"$(UNKNOWN)":   "$(UNKNOWN)",
		"$$(A)":        "$(A)",
		"$$$(A)":       "$1",
		"$$$$":         "$$",
		"$A ${A} $é $": "$A ${A} $é $",
		"$()":          "$()",
		"$(A":          "$(A",
		"$(A)$(A $$":   "1$(A $",
		"$(A$(A))":     "$(A$(A))",
		")$(":          ")$(",
	} {
		same(t, in, Expand(in, env.Lookup), want)
	}
}

func FuzzExpandUndoesEscaping(f *testing.F) {
	f.Add("$(A) $$ $( ) $")
	f.Fuzz(func(t *testing.T, plain string) {
		always := func(string) (string, bool) { return "expanded", true }
		same(t, "text", Expand(strings.ReplaceAll(plain, "$", "$$"), always), plain)
		Expand(plain, always) // must not panic
	})
}

func sources() Sources {
	return Sources{
		ConfigMap: func(name string) (*v1.ConfigMap, error) {
			switch name {
			case "absent":
				return nil, apierrors.NewNotFound(v1.Resource("configmap"), name)
			case "away":
				return nil, errors.New("connection refused")
			}
			return &v1.ConfigMap{Data: map[string]string{"KEY": "value"}}, nil
		},
		Secret: func(string) (*v1.Secret, error) {
			return &v1.Secret{Data: map[string][]byte{"BINARY": []byte("a\x00b"), "BIG": []byte(strings.Repeat("x", 1<<20))}}, nil
		},
		PodIPs:      []string{"10.0.0.2", "fd00::2"},
		Allocatable: v1.ResourceList{v1.ResourceMemory: resource.MustParse("1Gi")},
	}
}

func TestEnv(t *testing.T) {
	for _, c := range []struct {
		container string
		want      Environment
		err       string
	}{
		{"envFrom: [{prefix: P_, configMapRef: {name: m}}], env: [{name: P_KEY, value: $(P_KEY)!}]", Environment{"P_KEY": "value!"}, ""},
		{"envFrom: [{configMapRef: {name: absent, optional: true}}]", Environment{}, ""},
		{"envFrom: [{configMapRef: {name: absent}}]", nil, `configmap "absent" not found`},
		// Starting without it would be silent, and last until the next restart.
		{"envFrom: [{configMapRef: {name: away, optional: true}}]", nil, "connection refused"},
		{"env: [{name: A, value: kept}, {name: A, valueFrom: {configMapKeyRef: {name: m, key: other, optional: true}}}]", Environment{"A": "kept"}, ""},
		{"env: [{name: A, valueFrom: {configMapKeyRef: {name: m, key: other}}}]", nil, "couldn't find key other in ConfigMap shop/m"},
		{"env: [{name: A, valueFrom: {fieldRef: {fieldPath: status.podIPs}}}, {name: B, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]",
			Environment{"A": "10.0.0.2,fd00::2", "B": "10.0.0.2"}, ""},
		{"env: [{name: A, valueFrom: {fieldRef: {fieldPath: status.phase}}}]", nil, `unsupported fieldPath "status.phase"`},
		{"env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}]", Environment{"A": "1024"}, ""},
		{"resources: {requests: {cpu: 1001m}}, env: [{name: A, valueFrom: {resourceFieldRef: {resource: requests.cpu}}}]", Environment{"A": "2"}, ""},
		{"env: [{name: A, valueFrom: {secretKeyRef: {name: s, key: BINARY}}}]", nil, "variable A holds a NUL byte, which no environment can: mount it as a file"},
		{"env: [{name: A, valueFrom: {secretKeyRef: {name: s, key: BIG}}}, {name: B, value: " + strings.Repeat("$(A)", 50_000) + "}]",
			nil, "variable B takes the container past 6 MiB, which no process can be started with"},
	} {
		pod, main := parse(t, "containers: [{name: main, "+c.container+"}]")
		got, err := Env(pod, main, sources())
		same(t, "variables", got, c.want)
		same(t, "error", text(err), c.err)
	}
}

func TestCommandLineIsBounded(t *testing.T) {
	pod, c := parse(t, "containers: [{args: ["+strings.Repeat("$(A),", 7)+"]}]")
	_, err := Node{}.Container(pod, c, Run{Env: Environment{"A": strings.Repeat("x", 1<<20)}})
	same(t, "error", text(err), "the command line takes the container past 6 MiB, which no process can be started with")
}

func TestServiceEnv(t *testing.T) {
	service := func(namespace, name, ip string) *v1.Service {
		return &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: v1.ServiceSpec{ClusterIP: ip, Ports: []v1.ServicePort{{Name: "a-b", Port: 53, Protocol: v1.ProtocolUDP}}}}
	}
	pod, _ := parse(t, "")
	same(t, "variables", ServiceLinks(pod, []*v1.Service{service("shop", "my-dns", "fd00::a"), service("shop", "headless", "None"), service("default", "foreign", "10.0.0.9")}), Environment{
		"MY_DNS_SERVICE_HOST": "fd00::a", "MY_DNS_SERVICE_PORT": "53", "MY_DNS_SERVICE_PORT_A_B": "53",
		"MY_DNS_PORT": "udp://[fd00::a]:53", "MY_DNS_PORT_53_UDP": "udp://[fd00::a]:53",
		"MY_DNS_PORT_53_UDP_PROTO": "udp", "MY_DNS_PORT_53_UDP_PORT": "53", "MY_DNS_PORT_53_UDP_ADDR": "fd00::a",
	})

	api, own := service("default", "kubernetes", "10.0.0.1"), service("shop", "kubernetes", "10.0.0.2")
	for _, order := range [][]*v1.Service{{api, own}, {own, api}} {
		pod.Spec.EnableServiceLinks = nil
		same(t, "with links", ServiceLinks(pod, order)["KUBERNETES_SERVICE_HOST"], "10.0.0.2")
		pod.Spec.EnableServiceLinks = new(false)
		same(t, "without", ServiceLinks(pod, order)["KUBERNETES_SERVICE_HOST"], "10.0.0.1")
	}
}
