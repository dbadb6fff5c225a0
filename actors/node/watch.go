package node

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/source/listwatch"
)

// watchNode posts each version of the Node, and nil when one that it has posted is gone.
func (a *Actor) watchNode(ctx context.Context) {
	exists := false
	put := func(node *v1.Node) {
		exists = node != nil
		a.watched.Put(node)
	}
	listwatch.Run(ctx, a.nodes, listwatch.Options[*v1.Node, *v1.Node]{
		Name:          "node " + a.opts.Name,
		FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, a.opts.Name).String(),
		Delay:         backoff.Exponential{First: 800 * time.Millisecond, Max: 30 * time.Second}.Delay,
		Log:           a.opts.Log,
		Reduce:        listwatch.Whole[*v1.Node],
		Replace: func(nodes []*v1.Node, _ string) {
			if len(nodes) > 0 {
				put(nodes[0])
			} else if exists {
				put(nil)
			}
		},
		Update: put,
		Delete: func(*v1.Node) { put(nil) },
	})
}
