package node

import (
	"context"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

func (a *Actor) watchNode(ctx context.Context) {
	byName := fields.OneTermEqualSelector(metav1.ObjectNameField, a.opts.Name).String()
	put := func(object any) { a.watched.Put(object.(*v1.Node)) }
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &v1.Node{},
		ListerWatcher: listFirst{&cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
				o.FieldSelector = byName
				return a.nodes.List(ctx, o)
			},
			WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
				o.FieldSelector = byName
				return a.nodes.Watch(ctx, o)
			},
		}},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    put,
			UpdateFunc: func(_, object any) { put(object) },
			DeleteFunc: func(any) { a.watched.Put(nil) },
		},
	})
	informer.RunWithContext(ctx)
}

// listFirst does without a streamed list, which gains nothing for one object
// and stalls on an etcd that sends no progress notices.
type listFirst struct{ *cache.ListWatch }

func (listFirst) IsWatchListSemanticsUnSupported() bool { return true }
