package cluster

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/test/cluster/tools"
)

// manifestDir is a copy of the webhook's manifests, since the guest has no source tree.
const manifestDir = Dir + "/deploy"

func copyManifests(to string) error {
	root, err := tools.ModuleRoot()
	if err != nil {
		return err
	}
	return os.CopyFS(to, os.DirFS(filepath.Join(root, "cmd/resizelet-webhook/deploy")))
}

// Manifests returns those objects of one of the webhook's manifests, and of its
// namespace's, that are of the given kinds. It needs Options.Webhook.
func (e *Env) Manifests(file string, kinds ...string) string {
	e.t.Helper()
	var chosen []string
	for _, file := range []string{"namespace.yaml", file} {
		text, err := os.ReadFile(filepath.Join(manifestDir, file))
		e.Must(err)
		for object := range strings.SplitSeq(string(text), "\n---\n") {
			if slices.ContainsFunc(kinds, func(kind string) bool { return strings.Contains(object, "\nkind: "+kind+"\n") }) {
				chosen = append(chosen, object)
			}
		}
	}
	return strings.Join(chosen, "\n---\n")
}

// ApplyManifests creates a webhook's namespace and RBAC, and its objects of further kinds.
func (e *Env) ApplyManifests(file string, kinds ...string) {
	e.t.Helper()
	manifests := e.Manifests(file, append(kinds, "Namespace", "ServiceAccount", "ClusterRole", "ClusterRoleBinding")...)
	e.Kubectl("apply", "--namespace=resizelet-system", "--validate=strict", "--filename="+e.WriteFile(file, []byte(manifests)))
}

// RegisterMutating has the apiserver call a URL until the test ends, by a file's
// configuration, with the longest time-out, and for only some namespaces if any are
// named. It takes a moment to count.
func (e *Env) RegisterMutating(file, url string, namespaces ...string) {
	e.t.Helper()
	var config admissionv1.MutatingWebhookConfiguration
	e.Must(yaml.UnmarshalStrict([]byte(e.Manifests(file, "MutatingWebhookConfiguration")), &config))
	config.Name += "-" + e.Namespace
	for i := range config.Webhooks {
		hook := &config.Webhooks[i]
		hook.ClientConfig = admissionv1.WebhookClientConfig{URL: new(url + *hook.ClientConfig.Service.Path), CABundle: e.CA.Cert}
		if len(namespaces) > 0 {
			hook.NamespaceSelector = &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
				{Key: "kubernetes.io/metadata.name", Operator: metav1.LabelSelectorOpIn, Values: namespaces},
			}}
		}
		hook.TimeoutSeconds = new(int32(30))
	}
	configs := e.Admin.AdmissionregistrationV1().MutatingWebhookConfigurations()
	_, err := configs.Create(e.waitContext(), &config, metav1.CreateOptions{})
	e.Must(err)
	e.t.Cleanup(func() { _ = configs.Delete(context.Background(), config.Name, metav1.DeleteOptions{}) }) // the cluster may be stopping
}
