package cost

import (
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
	"github.com/resizelet/resizelet/actors/podcache"
)

func twoContainers() *v1.Pod {
	return &v1.Pod{Spec: v1.PodSpec{
		InitContainers:      []v1.Container{{Name: "sidecar"}},
		Containers:          []v1.Container{{Name: "proxy"}, {Name: "app", Ports: []v1.ContainerPort{{Name: "web", ContainerPort: 80}}}},
		EphemeralContainers: []v1.EphemeralContainer{{EphemeralContainerCommon: v1.EphemeralContainerCommon{Name: "debug"}}},
	}}
}

var (
	goodProbes = map[string]string{ // and their containers
		`{"httpGet": {"port": 80, "path": "/cost"}}`:                 "app",
		"httpGet:\r\n  port: web\r\n  scheme: https\r\n":             "app",
		"\uFEFF{httpGet: {port: 15000}, container: proxy}":           "proxy",
		"{httpGet: {port: 9}, container: sidecar, periodSeconds: 5}": "sidecar",
		`{httpGet: {port: "80"}, failureThreshold: 3}`:               "app",
	}
	badProbes = map[string]string{ // and a part of the error
		"cat /cost":               "not a probe",
		"{httpGet: {prot: 80}}":   `unknown field "prot"`,
		"{httpGet: {path: /}}":    "port is missing",
		"{}":                      "exactly one",
		"{tcpSocket: {port: 1}}":  "no output",
		"{exec: {command: []}}":   "is empty",
		"{exec: {command: [a]}}":  "environment variable RESIZELET_DELETION_COST_PROBE",
		"{httpGet: {port: 8080}}": "needs a container",

		"{exec: {command: [a]}, httpGet: {port: 80}}":  "exactly one",
		"{httpGet: {port: 80}, container: debug}":      "no container",
		"{httpGet: {port: 80}, container: absent}":     "no container",
		"{httpGet: {port: 80, host: localhost}}":       "own address",
		"{httpGet: {port: 80, scheme: ftp}}":           "HTTP or HTTPS",
		"{httpGet: {port: 80}, timeoutSeconds: 31}":    "from 1 to 30",
		"{httpGet: {port: 80}, periodSeconds: -1}":     "negative",
		"{httpGet: {port: 80}, httpGet: {port: 8080}}": "already set",
		strings.Repeat(" ", maxProbeText+1):            "the limit is",
	}
)

func TestProbeFromAnnotation(t *testing.T) {
	for text, container := range goodProbes {
		if s, err := fromAnnotation(text, twoContainers()); err != nil || s.Container != container || s.TimeoutSeconds != 1 {
			t.Errorf("%q gave %+v, %v", text, s, err)
		}
	}
	for text, want := range badProbes {
		if _, err := fromAnnotation(text, twoContainers()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q gave %v, want %q", text, err, want)
		}
	}
}

func FuzzProbeFromAnnotation(f *testing.F) {
	for text := range goodProbes {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s, err := fromAnnotation(text, twoContainers())
		if err == nil && (s.Exec != nil || s.HTTPGet.Host != "" || s.TimeoutSeconds < 1 || s.Container == "debug") {
			t.Errorf("it accepted %+v", s)
		}
	})
}

func TestProbeFromVariable(t *testing.T) {
	type variables = []v1.EnvVar
	literal := func(text string) v1.EnvVar { return v1.EnvVar{Name: costapi.ProbeVariable, Value: text} }
	command := literal("{exec: {command: [cost]}}")
	indirect := v1.EnvVar{Name: costapi.ProbeVariable, ValueFrom: &v1.EnvVarSource{FieldRef: &v1.ObjectFieldSelector{FieldPath: "metadata.annotations['a']"}}}
	for name, c := range map[string]struct {
		init, sidecar, app, debug variables
		annotation                string
		runsIn, says              string
	}{
		"a container":          {app: variables{command}, runsIn: "app"},
		"a sidecar":            {sidecar: variables{command}, runsIn: "sidecar"},
		"shared with init":     {init: variables{command}, app: variables{command}, runsIn: "app"},
		"and an annotation":    {sidecar: variables{command}, annotation: "{httpGet: {port: 80}}", runsIn: "sidecar"},
		"its own name":         {app: variables{literal("{exec: {command: [a]}, container: app}")}, runsIn: "app"},
		"set twice":            {app: variables{indirect, command}, runsIn: "app"},
		"emptied":              {app: variables{command, literal("")}, says: "not admitted"},
		"a debug container":    {debug: variables{command}, says: "not admitted"},
		"only init":            {init: variables{command}, says: "only an init container"},
		"two containers":       {sidecar: variables{command}, app: variables{command}, says: "both sidecar and app"},
		"valueFrom":            {app: variables{indirect}, says: "literal value"},
		"another's name":       {app: variables{literal("{exec: {command: [a]}, container: sidecar}")}, says: "runs where it is set"},
		"junk":                 {app: variables{literal("cat /cost")}, says: "the variable RESIZELET_DELETION_COST_PROBE is invalid: the text is not a probe"},
		"a command in a store": {annotation: "{exec: {command: [a]}, container: app}", says: "only httpGet"},
	} {
		s, err := probeOf(&podcache.Pod{CostProbe: c.annotation, Pod: &v1.Pod{Spec: v1.PodSpec{
			InitContainers:      []v1.Container{{Name: "init", Env: c.init}, {Name: "sidecar", Env: c.sidecar, RestartPolicy: new(v1.ContainerRestartPolicyAlways)}},
			Containers:          []v1.Container{{Name: "app", Env: c.app}},
			EphemeralContainers: []v1.EphemeralContainer{{EphemeralContainerCommon: v1.EphemeralContainerCommon{Name: "debug", Env: c.debug}}},
		}}})
		if s.Container != c.runsIn || (err == nil) != (c.says == "") || err != nil && !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s: got %q and %v, want %q and %q", name, s.Container, err, c.runsIn, c.says)
		}
	}
}

func TestParseCost(t *testing.T) {
	for output, want := range map[string]int32{"0": 0, "  42\r\n": 42, "+7": 7, "010": 10, "-2147483648": -1 << 31, "2147483647\n": 1<<31 - 1} {
		if got, err := parseCost([]byte(output)); got != want || err != nil {
			t.Errorf("%q gave %d, %v", output, got, err)
		}
	}
	for _, output := range []string{"", "1.5", "1e3", "0x10", "1 2", "1\n2", "1_000", "2147483648", "-2147483649"} {
		if got, err := parseCost([]byte(output)); err == nil {
			t.Errorf("%q gave %d", output, got)
		}
	}
}

func FuzzParseCost(f *testing.F) {
	f.Add([]byte("-12\n"))
	f.Add([]byte("99999999999"))
	_, junk := parseCost(nil)
	_, outOfRange := parseCost([]byte("3000000000"))
	f.Fuzz(func(t *testing.T, output []byte) {
		cost, err := parseCost(output)
		if err != nil && err.Error() != junk.Error() && err.Error() != outOfRange.Error() {
			t.Errorf("the error depends on the output: %v", err)
		}
		if err == nil && !strings.Contains(string(output), strings.TrimPrefix(strconv.Itoa(int(cost)), "-")) {
			t.Errorf("%q gave %d", output, cost)
		}
	})
}
