package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	strictjson "sigs.k8s.io/json"
)

// Difference is a setting or flag in which two configurations differ. A value is empty
// where there is none.
type Difference struct{ Name, Before, After string }

// Differences compares all that resizelet honours, in the order of the names. What it
// does not honour is in each one's Ignored and Unhonoured, or fails its Load.
func Differences(before, after *Config) (all []Difference) {
	was, is := before.honoured(), after.honoured()
	names := maps.Clone(was)
	maps.Copy(names, is)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if was[name] != is[name] && !sameQuantity(was[name], is[name]) {
			all = append(all, Difference{name, was[name], is[name]}.masked())
		}
	}
	return all
}

func sameQuantity(a, b string) bool {
	x, errX := resource.ParseQuantity(a)
	y, errY := resource.ParseQuantity(b)
	return errX == nil && errY == nil && x.Cmp(y) == 0
}

// honoured has each flag by its name, and each setting by its dotted name.
func (c *Config) honoured() map[string]string {
	values := map[string]string{
		"--root-dir":          c.Layout.Root,
		"--cert-dir":          c.Client.CertDir,
		"--kubeconfig":        c.Client.Kubeconfig,
		"--hostname-override": c.Node.Name,

		"--experimental-allocatable-ignore-eviction": fmt.Sprint(c.Node.Reserved.Eviction == nil),
	}
	if p := c.Pulls.Providers; p.Config != "" {
		values["--"+providerConfigFlag], values["--"+providerBinDirFlag] = p.Config, p.BinDir
	}
	if len(c.Node.IPs) > 0 {
		values["--node-ip"] = fmt.Sprint(c.Node.IPs)
	}
	if c.Node.ExternalCloud {
		values["--cloud-provider"] = "external"
	}
	for key, value := range c.Node.Labels {
		values["--node-labels "+key] = key + "=" + value
	}

	gates := settings{KubeletConfiguration: c.Kubelet, release: c.Release}
	for name := range switchedGates {
		values["featureGates."+name] = fmt.Sprint(gates.gate(name))
	}

	k := c.Kubelet.DeepCopy()
	k.FeatureGates, k.MergeDefaultEvictionSettings = nil, nil // the latter shows in evictionHard
	k.MemorySwap.SwapBehavior = cmp.Or(k.MemorySwap.SwapBehavior, noSwap)
	for path := range harmless {
		setting(k, path).SetZero()
	}
	for _, r := range refusals(k) {
		if !strings.HasPrefix(r.path, "featureGates.") {
			setting(k, r.path).SetZero()
		}
	}
	flatten(values, "", asObject(k))
	return values
}

func asObject(k *kubeletconfig.KubeletConfiguration) (o object) {
	text, err := json.Marshal(k)
	if err == nil {
		err = strictjson.UnmarshalCaseSensitivePreserveInts(text, &o)
	}
	if err != nil {
		panic(err) // it was decoded from JSON
	}
	return o
}

func flatten(into map[string]string, prefix string, o object) {
	for key, value := range o {
		switch value := value.(type) {
		case nil:
		case object:
			flatten(into, prefix+key+".", value)
		default:
			into[prefix+key] = fmt.Sprint(value)
		}
	}
}
