package status

import (
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func TestOnlyARefusedUIDMeansANamesake(t *testing.T) {
	for path, want := range map[*field.Path]bool{field.NewPath("metadata", "uid"): true, field.NewPath("status", "qosClass"): false} {
		err := apierrors.NewInvalid(schema.GroupKind{Kind: "Pod"}, "db-0", field.ErrorList{field.Invalid(path, "x", "field is immutable")})
		if got := metNamesake(err); got != want {
			t.Errorf("a refusal of %s gives %t, want %t", path, got, want)
		}
	}
}
