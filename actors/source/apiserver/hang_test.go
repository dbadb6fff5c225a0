package apiserver

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/runtime"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

// silentAPI takes lists and never answers.
type silentAPI struct {
	corev1.PodInterface
	lists chan struct{}
}

func (s silentAPI) Pods(string) corev1.PodInterface { return s }

func (s silentAPI) List(ctx context.Context, _ metav1.ListOptions) (*v1.PodList, error) {
	s.lists <- struct{}{}
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestListThatHangsIsMadeAgain(t *testing.T) {
	// client-go's handler would pause by a clock that is outside the bubble.
	handlers := runtime.ErrorHandlers
	runtime.ErrorHandlers = nil                            //nolint:reassign // the library offers no other way
	t.Cleanup(func() { runtime.ErrorHandlers = handlers }) //nolint:reassign // puts it back
	synctest.Test(t, func(t *testing.T) {
		api := silentAPI{lists: make(chan struct{}, 8)}
		ctx, cancel := context.WithTimeout(t.Context(), longestList+10*time.Second)
		defer cancel()
		Pods(ctx, api, "node", nil)
		if n := len(api.lists); n != 2 {
			t.Errorf("%d lists were begun, want 2", n)
		}
	})
}
