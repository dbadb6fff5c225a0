package downscale_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/test/cluster"
)

const secretValue = "open-sesame"

func (p *pool) asked() string {
	text, _ := os.ReadFile(filepath.Join(p.dir, "asked"))
	return string(text)
}

func testPickersThatFail(t *testing.T) {
	cases := []struct{ picker, why string }{
		{`{http: {service: picker.elsewhere}}`, "bare name of a Service"},
		{`{http: {service: absent}}`, "not found"},
		{`{http: {service: external}}`, "ExternalName"},
		{`{http: {service: manual}}`, "without a selector"},
		{`{http: {service: host}}`, "off the host's network"},
		{`{http: {service: picker, path: /cgi-bin/redirect}, timeoutSeconds: 30, maxRetries: 0}`, "status 307"},
		// The webhook's deadline comes before the picker's.
		{`{http: {service: picker, path: /cgi-bin/hang}, timeoutSeconds: 30}`, "did not answer in time"},
	}
	replicas := len(cases) + 1
	p := newPool(t, poolOptions{replicas: int32(replicas)})
	p.startPicker()
	put(p.Env, p.dir, "picker/cgi-bin/redirect", "#!/bin/sh\n"+`printf 'Status: 307 Moved\r\nLocation: /cgi-bin/pick\r\n\r\n'`+"\n")
	put(p.Env, p.dir, "picker/cgi-bin/hang", "#!/bin/sh\nexec sleep 60\n")
	host := cluster.Pod("host")
	host.Labels, host.Spec = map[string]string{"app": "host"}, server(p.dir, "/www/picker")
	host.Spec.HostNetwork = true
	listening(p.Env, p.Run(host))
	p.service("host", v1.ServiceSpec{Selector: host.Labels})
	p.service("manual", v1.ServiceSpec{})
	p.service("external", v1.ServiceSpec{Type: v1.ServiceTypeExternalName, ExternalName: "localhost", Selector: map[string]string{"app": "picker"}})
	p.price(p.ready(replicas))

	for _, c := range cases {
		replicas--
		p.setPicker(c.picker)
		p.scale(replicas)
		p.shrunkTo(replicas)
		waitEvent(p.Env, name, unsteered, c.why)
	}
	if asked := p.asked(); asked != "" {
		t.Errorf("the picker was reached: %s", asked)
	}
}

func testSecretsNeedABinding(t *testing.T) {
	p := newPool(t, poolOptions{replicas: 4, picker: `
http:
  service: picker
  path: /cgi-bin/pick
  httpHeaders:
    - name: X-Key
      valueFrom: {secretKeyRef: {name: picker, key: key}}
timeoutSeconds: 30
`})
	p.startPicker()
	p.Kubectl("create", "secret", "generic", "picker", "--from-literal=key="+secretValue+"\n")
	p.ready(4)
	p.scale(3)
	waitEvent(p.Env, name, unsteered, "RoleBinding")

	const account = "resizelet-system:resizelet-downscale"
	p.Kubectl("create", "role", "picker", "--verb=get", "--resource=secrets", "--resource-name=picker")
	p.Kubectl("create", "rolebinding", "picker", "--role=picker", "--serviceaccount="+account)
	p.Eventually("the binding to count", func() error {
		_, err := p.TryKubectl("auth", "can-i", "get", "secret/picker", "--as=system:serviceaccount:"+account)
		return err
	})
	pods := p.ready(3)
	p.price(pods)
	p.scale(1)
	p.wantLeft(pods[2])
	if asked := p.asked(); !strings.HasSuffix(asked, " "+secretValue+"\n") {
		t.Errorf("the picker was asked %q", asked)
	}
	if told := fmt.Sprint(events(p.Env, name)); strings.Contains(told, secretValue) {
		t.Errorf("an event holds the Secret: %s", told)
	}
}

// The ReplicaSet changes whenever the picker is asked, so each such try conflicts.
func testConflictsDoNotStarve(t *testing.T) {
	p := newPool(t, poolOptions{replicas: 3, picker: usualPicker})
	p.startPicker()
	put(p.Env, p.dir, "picker/cgi-bin/pick", strings.Replace(cheapestPicker, "chosen=", "until rm /www/touched; do sleep 0.05; done; chosen=", 1))
	pods := p.ready(3)
	p.price(pods)
	set, touches := p.active()[pods[0]].OwnerReferences[0].Name, 0
	p.scale(2)
	p.Eventually("the scale-down", func() error {
		if strings.Count(p.asked(), "\n") > touches {
			touches++
			_, err := p.Admin.AppsV1().ReplicaSets(p.Namespace).Patch(p.Ctx, set, types.MergePatchType,
				fmt.Appendf(nil, `{"metadata": {"annotations": {"touched": "%d"}}}`, touches), metav1.PatchOptions{})
			p.Must(err)
			put(p.Env, p.dir, "touched", "")
		}
		return unless(len(p.active()) == 2, "the picker was asked %d times", touches)
	})
	p.wantLeft(pods[1:]...)
}
