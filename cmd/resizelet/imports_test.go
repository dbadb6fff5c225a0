package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// Every linked API group stays in the daemon's memory, used or not. One import of
// k8s.io/client-go/kubernetes/..., however indirect, brings in all 56: use actors/apiclient.
func TestOnlyTheNodesAPIGroupsAreLinked(t *testing.T) {
	packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	var linked []string
	for name := range strings.FieldsSeq(string(packages)) {
		if group, ok := strings.CutPrefix(name, "k8s.io/api/"); ok {
			linked = append(linked, group)
		}
	}
	slices.Sort(linked)
	want := []string{
		"authentication/v1", "authorization/v1", "certificates/v1", "certificates/v1beta1", "coordination/v1",
		"core/v1", "node/v1", "resource/v1", "storage/v1",
	}
	if !slices.Equal(linked, want) {
		t.Errorf("the daemon links %v, want %v", linked, want)
	}
}
