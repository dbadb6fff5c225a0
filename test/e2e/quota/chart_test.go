package quota_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/api/costapi"
	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/test/cluster"
)

func (f *fixture) tryHelm(namespace string, args ...string) (string, error) {
	helm := exec.CommandContext(f.Ctx, "helm", append(args, "--namespace="+namespace)...)
	helm.Env = append(os.Environ(), "HOME="+f.TempDir())
	var complaints strings.Builder
	helm.Stderr = &complaints
	out, err := helm.Output()
	if err != nil {
		return "", fmt.Errorf("helm %s: %w\n%s", args, err, &complaints)
	}
	return string(out), nil
}

func (f *fixture) helm(namespace string, args ...string) string {
	f.t.Helper()
	out, err := f.tryHelm(namespace, args...)
	f.Must(err)
	return out
}

// objects are a manifest's, by "Kind/name".
func (f *fixture) objects(manifest string) map[string]*unstructured.Unstructured {
	all := map[string]*unstructured.Unstructured{}
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		object := &unstructured.Unstructured{}
		f.Must(yaml.Unmarshal([]byte(document), object))
		all[object.GetKind()+"/"+object.GetName()] = object
	}
	return all
}

func (f *fixture) render(namespace string, args ...string) string {
	f.t.Helper()
	return f.helm(namespace, append([]string{"template", "resizelet", deploy, "--no-hooks"}, args...)...)
}

func (f *fixture) deployment(object *unstructured.Unstructured) (d appsv1.Deployment) {
	f.Must(runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Object, &d, true))
	return d
}

func TestTheChartIsTheManifests(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	files, err := filepath.Glob(deploy + "*.yaml")
	f.Must(err)
	var manifests []string
	for _, file := range slices.DeleteFunc(files, func(file string) bool { return file == deploy+"Chart.yaml" || file == deploy+"values.yaml" }) {
		text, err := os.ReadFile(file)
		f.Must(err)
		manifests = append(manifests, string(text))
	}
	// The policy is the apiserver's default for that tag.
	want := f.objects(strings.ReplaceAll(strings.Join(manifests, "---\n"), "image: "+image, "image: "+image+"\n          imagePullPolicy: IfNotPresent"))
	delete(want, "Namespace/"+system)
	want["CustomResourceDefinition/autosizers.resizelet.io"].SetAnnotations(map[string]string{"helm.sh/resource-policy": "keep"})
	if diff := cmp.Diff(want, f.objects(f.render(system))); diff != "" {
		t.Errorf("the chart differs (-manifests +chart):\n%s", diff)
	}
	if chart := f.helm(system, "show", "chart", deploy); !strings.Contains(chart, "appVersion: "+report.Version+"\n") {
		t.Errorf("the chart is not of version %s:\n%s", report.Version, chart)
	}
}

func TestTheChartsValues(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	text := f.render("123", "--values="+f.WriteFile("values.yaml", []byte(`
image: registry.test/webhook:1
nodeSelector: {pool: system}
priorityClassName: ""
keep: {enabled: false}
quota: {replicas: 3, args: [--max-upsizes-per-minute=5], resources: {limits: {memory: 2Gi}}, failurePolicy: Fail}
downscale: {volumes: [{name: ca, configMap: {name: ca}}], volumeMounts: [{name: ca, mountPath: /ca}]}
certManager: {enabled: true, issuerRef: {name: ours, kind: ClusterIssuer}}`)))
	for _, unwanted := range []string{system, "resizelet-keep", "--tls-self-signed", "webhookconfigurations", "kind: Issuer", "namespace: 123"} {
		if strings.Contains(text, unwanted) {
			t.Errorf("the chart has %q", unwanted)
		}
	}
	objects := f.objects(text)
	d, downscale := f.deployment(objects["Deployment/"+name]), f.deployment(objects["Deployment/resizelet-downscale"]).Spec.Template.Spec
	pod := d.Spec.Template.Spec
	c, config := pod.Containers[0], objects["ValidatingWebhookConfiguration/"+name]
	for _, check := range [][2]string{
		{fmt.Sprintln(d.Namespace, *d.Spec.Replicas, c.Image, pod.NodeSelector, pod.PriorityClassName == ""), "123 3 registry.test/webhook:1 map[pool:system] true"},
		{fmt.Sprint(c.Resources.Requests.Memory(), c.Resources.Limits.Memory()), "200Mi 2Gi"},
		{fmt.Sprint(c.Args), "--tls-cert-file=/tls/tls.crt --tls-private-key-file=/tls/tls.key --max-upsizes-per-minute=5"},
		{pod.Volumes[0].Secret.SecretName + c.VolumeMounts[0].MountPath, name + "-tls/tls"},
		{fmt.Sprint(len(downscale.Volumes), len(downscale.Containers[0].VolumeMounts)), "3 3"},
		{fmt.Sprint(config), "failurePolicy:Fail"},
		{config.GetAnnotations()["cert-manager.io/inject-ca-from"], "123/" + name},
		{fmt.Sprint(objects["Certificate/"+name]), "dnsNames:[" + name + ".123.svc] issuerRef:map[kind:ClusterIssuer name:ours] secretName:" + name + "-tls"},
	} {
		if !strings.Contains(check[0], check[1]) {
			t.Errorf("got %s, want %s", check[0], check[1])
		}
	}
	for value, cause := range map[string]string{
		"autosizer.enabled=false": "autosizer", "quota.replicas=0": "replicas", "keep.enabled=no": "boolean",
		"quota.failurePolicy=fail": "Fail", "certManager.issuerRef.kind=Issuer": "name",
	} {
		if _, err := f.tryHelm(system, "template", deploy, "--set="+value); err == nil || !strings.Contains(strings.SplitN(err.Error(), "\n", 2)[1], cause) {
			t.Errorf("%s: got %v, want an error with %q", value, err, cause)
		}
	}
}

// It follows docs/cluster-install.md. The webhooks then see every namespace, so it is not parallel.
func TestInstallUpgradeAndRemoveWithHelm(t *testing.T) {
	const own = "platform"
	f := newFixture(t)
	f.ImportWebhookImage()
	f.Kubectl("delete", "--namespace="+system, "--ignore-not-found", "-f", deploy+"quota.yaml")
	f.Kubectl("delete", "validatingadmissionpolicy,validatingadmissionpolicybinding", "resizelet-certificate")
	t.Cleanup(func() {
		f.logWebhooks(own)
		_, _ = f.tryHelm(own, "uninstall", "resizelet", "--no-hooks") // after a failure
		installRBAC(f.Env)
	})

	// An earlier release, whose CRD differs.
	earlier := filepath.Join(f.TempDir(), "chart")
	f.Must(os.CopyFS(earlier, os.DirFS(deploy)))
	f.command("sed", "-i", "s/name: Left-Alone/name: Earlier/", earlier+"/autosizer-crd.yaml")
	f.helm(own, "install", "resizelet", earlier, "--create-namespace", "--wait", "--set=downscale.replicas=1,autosize.replicas=1,keep.replicas=1")
	f.Kubectl("label", "namespace", own, "pod-security.kubernetes.io/enforce=restricted")

	f.team(2000)
	pod := f.pod("pod", "team", "cpu=1:")
	f.becomesRefused(pod)
	f.passes(pod, "cpu=2:")
	f.Autosize("db", `{selector: {matchLabels: {app: db}}, containers: [{name: "*", minAllowed: {cpu: 70m}, maxAllowed: {cpu: 1}}]}`)
	db := member("db", "", "cpu=10m:")
	db.Labels, db.Spec.NodeName = map[string]string{"app": "db"}, emptyNode
	f.Eventually("the Autosizer to give a first size", func() error {
		sized, err := f.Pods.Create(f.Ctx, db, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil && sized.Spec.Containers[0].Resources.Requests.Cpu().MilliValue() != 70 {
			return fmt.Errorf("the pod has %v", sized.Spec.Containers[0].Resources)
		}
		return err
	})
	db = f.Wait(f.Create(db), "the Autosizer's annotation", func(db *v1.Pod) bool { return db.Annotations[autosizeapi.Annotation] != "" })
	marked := f.scaleDownAndMark()
	for _, webhook := range []string{"downscale", "pods.keep"} {
		f.Eventually("the apiserver to reach "+webhook, func() error {
			if !strings.Contains(f.Kubectl("get", "--raw", "/metrics"), `apiserver_admission_webhook_request_total{code="200",name="`+webhook+`.resizelet.io"`) {
				return errors.New("it has counted no answer")
			}
			return nil
		})
	}

	// The upgrade replaces the quota webhook's pods. The next removes the Autosizer's controller.
	certificate, bundle := f.stored(own), string(f.bundle())
	stillChecked := f.always(func() error { return f.checked(pod) })
	f.helm(own, "upgrade", "resizelet", deploy, "--wait", "--reuse-values", "--set=quota.args={--log-level=debug},quota.timeoutSeconds=10,keep.enabled=false")
	f.rolledOut(own, name)
	if strings.Contains(f.Kubectl("get", "crd", "autosizers.resizelet.io", "-o=jsonpath={.spec}"), "Earlier") {
		t.Error("the CRD was not upgraded")
	}
	f.helm(own, "upgrade", "resizelet", deploy, "--reuse-values", "--set=autosize.enabled=false")
	stillChecked()
	if !f.stored(own).Equal(certificate) || string(f.bundle()) != bundle {
		t.Error("an upgrade has changed the certificate or the caBundle")
	}
	annotations := func(pod string) string { return f.Kubectl("get", "pod", pod, "-o=jsonpath={.metadata.annotations}") }
	if got := annotations(db.Name); strings.Contains(got, `"`+autosizeapi.Annotation+`"`) {
		t.Errorf("with no controller, a pod still has %s", got)
	}
	if got := annotations(marked); !strings.Contains(got, costapi.Mark) {
		t.Errorf("a webhook that stays has lost its mark: %s", got)
	}

	f.helm(own, "uninstall", "resizelet")
	f.nothingIsLeft(own)
	if got := annotations(marked); strings.Contains(got, costapi.Mark) || strings.Contains(got, costapi.Cost) {
		t.Errorf("with no webhook, a pod still has %s", got)
	}
	f.Kubectl("get", "autosizer", "db")
	f.helm(own, "install", "resizelet", deploy, "--dry-run=server") // it takes the CRD back
}

// scaleDownAndMark shrinks a ReplicaSet, and marks the survivor for a scale-down that is yet to come.
func (f *fixture) scaleDownAndMark() (survivor string) {
	f.Apply(`{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: web}, spec: {replicas: 2, selector: {matchLabels: {app: web}},
template: {metadata: {labels: {app: web}}, spec: {schedulerName: none, containers: [{name: main, image: none}]}}}}`)
	for _, replicas := range []string{"2", "1"} {
		f.Kubectl("scale", "replicaset/web", "--replicas="+replicas)
		f.Kubectl("wait", "replicaset/web", "--for=jsonpath={.status.replicas}="+replicas, "--timeout="+cluster.Patience().String())
	}
	survivor = f.Kubectl("get", "pods", "--selector=app=web", "-o=jsonpath={.items[0].metadata.name}")
	f.Kubectl("annotate", "pod", survivor, costapi.Cost+"=-9", fmt.Sprintf(`%s={"replicaSet": "web", "generation": 99, "cost": -9, "expires": %q}`,
		costapi.Mark, time.Now().Add(9*time.Minute).Format(time.RFC3339)))
	return survivor
}

func (f *fixture) nothingIsLeft(namespace string) {
	f.t.Helper()
	f.Eventually("all of the release to go", func() error {
		left := f.Kubectl("get", "--namespace="+namespace, "-o=name", "secrets,leases,deployments,jobs,pods,services,serviceaccounts,roles,rolebindings,poddisruptionbudgets,"+
			"clusterroles,clusterrolebindings,validatingwebhookconfigurations,mutatingwebhookconfigurations,validatingadmissionpolicies,validatingadmissionpolicybindings")
		if strings.Contains(left, "resizelet") || strings.Contains(left, "lease.coordination") {
			return fmt.Errorf("there are still:\n%s", left)
		}
		return nil
	})
}
