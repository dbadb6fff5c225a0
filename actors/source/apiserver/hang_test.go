package apiserver

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/actors/source/listwatch"
)

// silentAPI takes lists and never answers.
type silentAPI struct {
	apiclient.PodInterface
	lists chan struct{}
}

func (s silentAPI) Pods(string) apiclient.PodInterface { return s }

func (s silentAPI) List(ctx context.Context, _ metav1.ListOptions) (*v1.PodList, error) {
	s.lists <- struct{}{}
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestListThatHangsIsMadeAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := silentAPI{lists: make(chan struct{}, 8)}
		ctx, cancel := context.WithTimeout(t.Context(), listwatch.ListTimeout+10*time.Second)
		defer cancel()
		Pods(ctx, api, "node", nil, slog.New(slog.DiscardHandler))
		if n := len(api.lists); n != 2 {
			t.Errorf("%d lists were begun, want 2", n)
		}
	})
}
