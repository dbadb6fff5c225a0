package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// DownscaleManifests returns the shipped objects of the scale-down webhook that
// are of the given kinds.
func (e *Env) DownscaleManifests(kinds ...string) string {
	e.t.Helper()
	return e.Manifests("downscale.yaml", kinds...)
}

// ApplyDownscale creates the scale-down webhook's namespace and RBAC, and its
// objects of further kinds.
func (e *Env) ApplyDownscale(kinds ...string) {
	e.t.Helper()
	e.ApplyManifests("downscale.yaml", kinds...)
}

// StartDownscale starts a replica of the scale-down webhook with the shipped
// RBAC and a client certificate. It needs Options.Webhook.
func (e *Env) StartDownscale(flags ...string) *Webhook {
	e.t.Helper()
	e.ApplyDownscale()
	kubeconfig := e.Kubeconfig("system:serviceaccount:resizelet-system:resizelet-downscale")
	return e.StartWebhook(append([]string{"--serve=downscale", "--kubeconfig=" + kubeconfig}, flags...)...)
}

// RegisterDownscale has the apiserver send scale-downs to a URL until the test
// ends, by the shipped configuration. There is no kube-proxy for its Service.
func (e *Env) RegisterDownscale(url string) {
	e.t.Helper()
	e.registerDownscale(url, 0)
}

// RegisterSlowDownscale is RegisterDownscale with the longest time-out that the
// apiserver allows, for a webhook whose deadline has been raised.
func (e *Env) RegisterSlowDownscale(url string) {
	e.t.Helper()
	e.registerDownscale(url, 30)
}

func (e *Env) registerDownscale(url string, timeoutSeconds int32) {
	e.t.Helper()
	var config admissionv1.ValidatingWebhookConfiguration
	e.Must(yaml.UnmarshalStrict([]byte(e.DownscaleManifests("ValidatingWebhookConfiguration")), &config))
	hook := &config.Webhooks[0]
	hook.ClientConfig = admissionv1.WebhookClientConfig{URL: new(url + *hook.ClientConfig.Service.Path), CABundle: e.CA.Cert}
	hook.TimeoutSeconds = new(cmp.Or(timeoutSeconds, *hook.TimeoutSeconds))

	// A second entry shows when the configuration is in force: its condition cannot
	// be evaluated, so it refuses one labelled ConfigMap without calling anyone.
	label := map[string]string{"canary": rand.Text()}
	canary := hook.DeepCopy()
	canary.Name, canary.FailurePolicy = "canary.resizelet.test", new(admissionv1.Fail)
	canary.ObjectSelector = &metav1.LabelSelector{MatchLabels: label}
	canary.MatchConditions = []admissionv1.MatchCondition{{Name: "fails", Expression: "object.absent == 1"}}
	canary.Rules = []admissionv1.RuleWithOperations{{
		Operations: []admissionv1.OperationType{admissionv1.Create},
		Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
	}}
	config.Webhooks = append(config.Webhooks, *canary)

	configs := e.Admin.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	remove := func() { _ = configs.Delete(context.Background(), config.Name, metav1.DeleteOptions{}) } // there may be none
	remove()
	_, err := configs.Create(e.waitContext(), &config, metav1.CreateOptions{})
	e.Must(err)
	e.t.Cleanup(remove)
	e.Eventually("the webhook's configuration to count", func() error {
		_, err := e.Admin.CoreV1().ConfigMaps(e.Namespace).Create(e.waitContext(),
			&v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "canary", Labels: label}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if apierrors.IsForbidden(err) {
			return nil
		}
		return errors.Join(errors.New("the canary is not refused"), err)
	})
}
