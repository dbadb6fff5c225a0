package static

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

const web = `apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  hostNetwork: true
  containers:
  - name: main
    image: app
    ports: [{containerPort: 80}]
    resources: {limits: {cpu: 500m}}
    readinessProbe: {httpGet: {port: 80}}
`

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func parse(t *testing.T, text, node string) *v1.Pod {
	t.Helper()
	pod, err := parseManifest([]byte(text), node)
	if err != nil {
		t.Fatal(err)
	}
	return pod
}

func TestManifestGetsTheAPIsDefaults(t *testing.T) {
	pod := parse(t, web, "lab")
	c := pod.Spec.Containers[0]
	equal(t, "name", nameOf(pod).String(), "default/web-lab")
	equal(t, "static", podutil.IsStatic(pod), true)
	equal(t, "restart policy", pod.Spec.RestartPolicy, v1.RestartPolicyAlways)
	equal(t, "pull policy", c.ImagePullPolicy, v1.PullAlways)
	equal(t, "port", c.Ports[0], v1.ContainerPort{ContainerPort: 80, HostPort: 80, Protocol: v1.ProtocolTCP})
	equal(t, "request", c.Resources.Requests.Cpu().MilliValue(), 500)
	equal(t, "probe period", c.ReadinessProbe.PeriodSeconds, 10)

	pod.ResourceVersion = "1"
	equal(t, "an API pod with the same annotations is static", podutil.IsStatic(pod), false)
}

func TestUIDFollowsTheMeaning(t *testing.T) {
	uid := parse(t, web, "lab").UID
	for name, text := range map[string]string{
		"CRLF":            strings.ReplaceAll(web, "\n", "\r\n"),
		"byte order mark": "\ufeff" + web,
		"markers":         "# the web\n---\n" + web + "---\n",
		"order":           strings.TrimPrefix(web, "apiVersion: v1\n") + "apiVersion: v1\n",
	} {
		equal(t, name, parse(t, text, "lab").UID, uid)
	}
	if parse(t, web, "other").UID == uid || parse(t, strings.Replace(web, "500m", "600m", 1), "lab").UID == uid {
		t.Error("another pod has the same UID")
	}
}

func TestManifestInJSON(t *testing.T) {
	pod := parse(t, "{\n\t\"apiVersion\": \"v1\", \"kind\": \"Pod\", \"metadata\": {\"name\": \"web\"},\n"+
		`"spec": {"terminationGracePeriodSeconds": 10000000, "containers": [{"name": "main", "image": "lab\/app", "args": ["\ud83d\ude00", "1.10", "no"]}]}}`, "lab")
	equal(t, "image", pod.Spec.Containers[0].Image, "lab/app")
	equal(t, "arguments", pod.Spec.Containers[0].Args, []string{"😀", "1.10", "no"})
	equal(t, "grace", *pod.Spec.TerminationGracePeriodSeconds, 10000000)
}

func TestBadManifests(t *testing.T) {
	for want, text := range map[string]string{
		"the manifest is empty":   "# nothing\n",
		"line 13":                 web + "\tname: x\n",
		"several documents":       web + "---\n" + web,
		"kind: Pod":               strings.Replace(web, "Pod", "Deployment", 1),
		"metadata.name":           strings.Replace(web, "name: web", "name: ../web", 1),
		"spec.containers[0].name": strings.Replace(web, "name: main", "name: a/b", 1),
		"containerPort":           strings.Replace(web, "containerPort: 80", "containerPort: http", 1),
		"cannot exceed the limit": strings.Replace(web, "{limits:", "{requests: {cpu: 1}, limits:", 1),
		"volumeMounts[0].name":    web + "    volumeMounts: [{name: data, mountPath: /data}]\n",
		"volumes[0].secret":       web + "  volumes: [{name: s, secret: {secretName: s}}]\n",
		"serviceAccountName":      web + "  serviceAccount: admin\n",
	} {
		if _, err := parseManifest([]byte(text), "lab"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}
