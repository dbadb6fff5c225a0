package downscale_test

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
	"github.com/resizelet/resizelet/test/cluster"
)

// askNode sends a GET to the node, with a token or else as the admin.
func askNode(e *cluster.Env, token, path string, pods ...string) (status int, answer costapi.Answer) {
	query := url.Values{"namespace": {e.Namespace}, "pod": pods}
	req, err := http.NewRequestWithContext(e.Ctx, http.MethodGet, "https://"+net.JoinHostPort(e.NodeIP, "10250")+path+"?"+query.Encode(), nil)
	e.Must(err)
	secure := &tls.Config{RootCAs: e.CA.Pool()}
	if token == "" {
		secure.Certificates = []tls.Certificate{e.CA.Issue("root", "system:masters").TLS()}
	} else {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	client := http.Client{Timeout: cluster.Patience(), Transport: &http.Transport{TLSClientConfig: secure, DisableKeepAlives: true}}
	resp, err := client.Do(req)
	e.Must(err)
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode == http.StatusOK {
		e.Must(json.NewDecoder(resp.Body).Decode(&answer))
	}
	return resp.StatusCode, answer
}

// said is a pod's cost, or why it has none.
func said(e *cluster.Env, pod *v1.Pod) string {
	status, answer := askNode(e, "", costapi.Path, pod.Name)
	if status != http.StatusOK {
		return http.StatusText(status)
	}
	if r := answer.Pods[0]; r.Cost != nil {
		return fmt.Sprint(*r.Cost)
	}
	return answer.Pods[0].Error
}

// serving is a pod that serves a directory of the node, which it has at /www.
func serving(e *cluster.Env, name string) (pod *v1.Pod, dir string) {
	dir = e.TempDir()
	pod = cluster.Pod(name)
	pod.Spec = server(dir, "/www")
	put(e, dir, "cost", "7\n")
	return pod, dir
}

func runServer(e *cluster.Env, pod *v1.Pod) *v1.Pod {
	pod = e.Run(pod)
	listening(e, pod)
	return pod
}

// probed runs a serving pod whose container has a probe in its variable.
func probed(e *cluster.Env, name, probe string) (pod *v1.Pod, dir string) {
	pod, dir = serving(e, name)
	pod.Spec.Containers[0].Env = []v1.EnvVar{{Name: costapi.ProbeVariable, Value: probe}}
	return runServer(e, pod), dir
}

// annotated runs a serving pod that has a probe in its annotation.
func annotated(e *cluster.Env, name, probe string) (pod *v1.Pod, dir string) {
	pod, dir = serving(e, name)
	pod.Annotations = map[string]string{costapi.Probe: probe}
	return runServer(e, pod), dir
}

func TestProbesRunOnRequest(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	web, _ := annotated(e, "web", `{"httpGet": {"port": "http", "path": "/cost"}, "timeoutSeconds": 30}`)
	shell, dir := probed(e, "shell", "exec:\n  command: [cat, /www/cost]\ntimeoutSeconds: 30\n")
	put(e, dir, "cost", "-12")

	begun := time.Now()
	_, answer := askNode(e, "", costapi.Path, "shell", "absent", "web")
	if len(answer.Pods) != 3 {
		t.Fatalf("the answer is %+v", answer)
	}
	for i, want := range map[int]struct {
		pod  *v1.Pod
		cost int32
	}{0: {shell, -12}, 2: {web, 7}} {
		if r := answer.Pods[i]; r.UID != want.pod.UID || r.Cost == nil || *r.Cost != want.cost || r.Time.Before(begun) {
			t.Errorf("%s costs %d now, but the answer is %+v", want.pod.Name, want.cost, r)
		}
	}
	if r := answer.Pods[1]; r.Cost != nil || !strings.Contains(r.Error, "not on this node") {
		t.Errorf("for a pod that does not exist the answer is %+v", r)
	}
	if cost, set := e.Get(web).Annotations[costapi.Cost]; set {
		t.Errorf("a probe with no period was published as %s", cost)
	}
}

func TestTheRouteHasARightAndAnAudienceOfItsOwn(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	token := func(account, resources string, flags ...string) string {
		role := e.Namespace + "-" + account
		e.Kubectl("create", "serviceaccount", account)
		e.Apply(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %s},
  rules: [{apiGroups: [""], resources: [%s], verbs: [get]}]}`, role, resources))
		e.Kubectl("create", "clusterrolebinding", role, "--clusterrole="+role, "--serviceaccount="+e.Namespace+":"+account)
		return strings.TrimSpace(e.Kubectl(append([]string{"create", "token", account}, flags...)...))
	}
	narrow := token("narrow", "nodes/costs, nodes/pods", "--audience="+costapi.Audience)
	for _, c := range []struct {
		who, token, path string
		want             int
	}{
		{"a token for costs", narrow, costapi.Path, http.StatusOK},
		{"a token for costs", narrow, "/pods", http.StatusUnauthorized},
		{"an ordinary token", token("plain", "nodes/costs"), costapi.Path, http.StatusOK},
		{"the right to nodes/proxy", token("proxy", "nodes/proxy"), costapi.Path, http.StatusForbidden},
	} {
		if got, _ := askNode(e, c.token, c.path, "web"); got != c.want {
			t.Errorf("%s: %s answered %d, want %d", c.who, c.path, got, c.want)
		}
	}
	config := rest.AnonymousClientConfig(e.AdminConfig)
	config.BearerToken = narrow
	if _, err := corev1.NewForConfigOrDie(config).Pods(e.Namespace).List(e.Ctx, metav1.ListOptions{}); !apierrors.IsUnauthorized(err) {
		t.Errorf("the apiserver's answer to a token for costs: %v", err)
	}
}

func TestBadOutputGivesAnEventAndNoCost(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	const private = "8675309"
	web, webDir := probed(e, "web", `{httpGet: {port: 8080, path: /cgi-bin/run}, timeoutSeconds: 3}`)
	shell, shellDir := probed(e, "shell", `{exec: {command: [/www/cgi-bin/run]}, timeoutSeconds: 3}`)
	const ok = `printf 'Content-Type: text/plain\r\n\r\n'; `
	for _, c := range []struct {
		pod          *v1.Pod
		script, want string
	}{
		{web, ok + "echo key" + private, "not one integer"},
		{web, ok + "echo " + private + "000", "out of range"},
		{web, ok + "yes " + private, "too long"},
		{web, "exec sleep 60", "in time"},
		{web, `printf 'Status: 302 Found\r\nLocation: /cost\r\n\r\n'`, "status 302"},
		{web, `printf 'HTTP/1.1 200 OK\r\n` + private + `\r\n\r\n'`, "cut short"},
		{shell, "echo 1 " + private, "not one integer"},
		{shell, "yes " + private + " | head -c 200000", "too long"},
		{shell, "exec sleep 60", "in time"},
		{shell, "echo " + private + "; echo " + private + " >&2; exit 3", "exited with 3"},
	} {
		put(e, map[*v1.Pod]string{web: webDir, shell: shellDir}[c.pod], "cgi-bin/run", "#!/bin/sh\n"+c.script+"\n")
		got := said(e, c.pod)
		e.Eventually("an answer that a busy machine has not made late", func() error {
			if c.want != "in time" && strings.Contains(got, "in time") {
				got = said(e, c.pod)
				return errors.New("the last was late")
			}
			return nil
		})
		if !strings.Contains(got, c.want) || strings.Contains(got, private) {
			t.Errorf("%s: %s gave %q, want %q", c.pod.Name, c.script, got, c.want)
		}
		waitEvent(e, c.pod.Name, "CostProbeFailed", c.want)
	}
	if told := fmt.Sprint(e.Events(web), e.Events(shell), e.AgentLog()); strings.Contains(told, "key"+private) || strings.Contains(told, " "+private) {
		t.Errorf("an event or the log quotes the output:\n%s", told)
	}
}

func TestAProbeCannotNameAHost(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	pod, _ := probed(e, "web", `{httpGet: {host: localhost, port: 8080, path: /cost}}`)
	waitEvent(e, pod.Name, "CostProbeInvalid", "httpGet.host")
	if got := said(e, pod); !strings.Contains(got, "httpGet.host") {
		t.Errorf("the answer is %q", got)
	}
}

func TestTheAnnotationIsFixedAtAdmission(t *testing.T) {
	e := newEnv(t)
	with, withDir := annotated(e, "with", `{httpGet: {port: 8080, path: /cost}, timeoutSeconds: 30}`)
	without, withoutDir := annotated(e, "without", "")
	for _, pod := range []*v1.Pod{with, without} {
		e.Kubectl("annotate", "--overwrite", "pod", pod.Name, costapi.Probe+`={exec: {command: [touch, /www/ran]}, periodSeconds: 1}`)
		waitEvent(e, pod.Name, "CostProbeIgnored", "")
		// The resize stores a new grant, along with the new annotation.
		e.WaitSettled(e.Resize(pod, cluster.Sizes{"main": "cpu=30m:"}))
	}
	check := func() error {
		if a, b := said(e, with), said(e, without); a != "7" || !strings.Contains(b, "not admitted with a cost probe") {
			return fmt.Errorf("the answers are %q and %q", a, b)
		}
		return nil
	}
	e.Must(check())
	shown, err := exec.Command("resizectl", "costs").CombinedOutput()
	if !regexp.MustCompile(`/with +7\n.*/without +none: .*not admitted`).Match(shown) {
		t.Errorf("resizectl costs gave %v:\n%s", err, shown)
	}
	e.KillAgent()
	e.StartAgent(cluster.Settings{})
	e.Eventually("the same answers after a restart", check)
	for _, dir := range []string{withDir, withoutDir} {
		if _, err := os.Stat(filepath.Join(dir, "ran")); err == nil {
			t.Error("a command from a later annotation was run")
		}
	}
}

func TestTheRightToPatchAStatusRunsNoCommand(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	pod, dir := serving(e, "gated")
	pod.Spec.NodeName, pod.Spec.SchedulingGates = "", []v1.PodSchedulingGate{{Name: "example.com/wait"}}
	pod = e.Create(pod)
	e.Kubectl("create", "role", "status", "--verb=patch", "--resource=pods/status")
	e.Kubectl("create", "rolebinding", "status", "--role=status", "--user=reporter")
	config := rest.CopyConfig(e.AdminConfig)
	config.Impersonate.UserName = "reporter"
	e.Eventually("the role to count", func() error {
		edit := costapi.Edit{costapi.Probe: new("{exec: {command: [touch, /www/ran]}, timeoutSeconds: 30}")}
		_, err := edit.Apply(e.Ctx, corev1.NewForConfigOrDie(config).Pods(e.Namespace), e.Get(pod), "status")
		return err
	})
	e.Kubectl("patch", "pod", pod.Name, "--patch", `{"spec": {"schedulingGates": null}}`)
	e.WaitReady(pod)

	if got := said(e, pod); !strings.Contains(got, costapi.ProbeVariable) {
		t.Errorf("the answer is %q", got)
	}
	if _, err := os.Stat(filepath.Join(dir, "ran")); err == nil {
		t.Fatal("the command was run")
	}
	waitEvent(e, pod.Name, "CostProbeInvalid", "move the probe's text to the container's environment variable "+costapi.ProbeVariable)
}

func TestAnAdoptedPodHasTheProbeOfItsVariable(t *testing.T) {
	e := newEnv(t)
	const command = `{exec: {command: [cat, /www/cost]}, timeoutSeconds: 30}`
	pod, _ := probed(e, "variable", command)
	old, _ := annotated(e, "annotation", command)
	e.StopAgent()
	e.Must(os.Remove(filepath.Join(cluster.RootDir, "resizelet", "store.db")))
	e.StartAgent(cluster.Settings{})
	e.Eventually("the cost", func() error { got := said(e, pod); return unless(got == "7", "the answer is %q", got) })
	waitEvent(e, old.Name, "CostProbeIgnored", costapi.ProbeVariable)
	if shown, err := exec.Command("resizectl", "costs").CombinedOutput(); !regexp.MustCompile(`/variable +7\n`).Match(shown) {
		t.Errorf("resizectl costs gave %v:\n%s", err, shown)
	}
}

func TestAPeriodicProbeIsPublished(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	pod, dir := probed(e, "web", `{httpGet: {port: 8080, path: /cgi-bin/run}, periodSeconds: 1, timeoutSeconds: 30}`)
	put(e, dir, "cgi-bin/run", "#!/bin/sh\n"+`echo >>/www/runs; printf 'Content-Type: text/plain\r\n\r\n'; cat /www/cost`+"\n")
	costs := func(want string) *v1.Pod {
		return e.Wait(pod, "the cost "+want, func(p *v1.Pod) bool { return p.Annotations[costapi.Cost] == want })
	}
	runs := func() int {
		text, _ := os.ReadFile(filepath.Join(dir, "runs"))
		return len(text)
	}
	first, before := costs("7"), runs()
	e.Eventually("two more runs", func() error { return unless(runs() >= before+2, "%d runs", runs()) })
	if now := e.Get(pod); now.ResourceVersion != first.ResourceVersion {
		t.Errorf("the pod was written though its cost stayed: %v", now.Annotations)
	}
	put(e, dir, "cost", "9")
	costs("9")
	put(e, dir, "cost", "junk")
	costs("")

	e.Kubectl("annotate", "pod", pod.Name, costapi.Cost+"=500")
	history := e.Record(pod)
	put(e, dir, "cost", "11")
	// A neighbour's cost changes twice meanwhile, which takes longer than this pod's pause.
	clock, clockDir := probed(e, "clock", `{httpGet: {port: 8080, path: /cost}, periodSeconds: 1, timeoutSeconds: 30}`)
	for _, cost := range []string{"1", "2"} {
		put(e, clockDir, "cost", cost)
		e.Wait(clock, "the cost "+cost, func(p *v1.Pod) bool { return p.Annotations[costapi.Cost] == cost })
	}
	if got := e.Get(pod).Annotations[costapi.Cost]; got != "500" {
		t.Errorf("the user's cost became %q", got)
	}
	e.Kubectl("annotate", "pod", pod.Name, costapi.Cost+"-")
	history.Wait("the node's cost once the user's is gone", func(p *v1.Pod) bool { return p.Annotations[costapi.Cost] == "11" })
}
