package plan

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestWhatAClaimAsksOfANode(t *testing.T) {
	const shared, grown = "spec: {accessModes: [ReadWriteMany]}, ", "status: {capacity: {storage: 20}}"
	for text, want := range map[string]Expansion{
		"status: {allocatedResourceStatuses: {storage: NodeResizePending}}":                                                                   Pending,
		"status: {allocatedResourceStatuses: {storage: NodeResizeInProgress}}":                                                                Pending,
		"status: {conditions: [{type: FileSystemResizePending, status: 'True'}]}":                                                             Pending,
		"status: {allocatedResourceStatuses: {storage: NodeResizeInfeasible}, conditions: [{type: FileSystemResizePending, status: 'True'}]}": NoExpansion,
		"status: {allocatedResourceStatuses: {storage: ControllerResizeInProgress}}":                                                          NoExpansion,
		grown:          NoExpansion,
		shared + grown: Reported,
		shared + "status: {capacity: {storage: 10}}":                                          NoExpansion,
		shared + grown + ", metadata: {annotations: {" + notRequiredAnnotation + ": 'true'}}": NoExpansion,
	} {
		var claim v1.PersistentVolumeClaim
		if err := yaml.UnmarshalStrict([]byte("{"+text+"}"), &claim); err != nil {
			t.Fatal(err)
		}
		if got := ExpansionOf(&claim, 10); got != want {
			t.Errorf("%s: got %d, want %d", text, got, want)
		}
	}
}
