package csi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/apiclient"
)

const (
	// nodeIDAnnotation has each driver's name for the node, as a JSON object.
	nodeIDAnnotation = "csi.volume.kubernetes.io/nodeid"
	apiTimeout       = 10 * time.Second
)

var errTopology = errors.New("the driver's topology disagrees with the Node")

// csiNode tells the API which drivers the node has: in the CSINode, and in the Node's
// labels and annotation. It patches the Node itself. As part of the Node's status, one
// label that the apiserver refuses would stop every write of that.
//
// An entry from before the daemon started stays until its driver registers, so that
// the scheduler keeps to its attach limit while the driver's pod starts.
type csiNode struct {
	name     string
	nodes    apiclient.NodeInterface
	csiNodes apiclient.CSINodeInterface
	plugin   func(driver string) *plugin
	log      *slog.Logger
	writing  sync.Mutex
}

func newCSINode(opts Options, plugin func(string) *plugin) *csiNode {
	return &csiNode{name: opts.NodeName, nodes: opts.API.Nodes(), csiNodes: opts.API.CSINodes(), plugin: plugin, log: opts.Log}
}

// restore makes sure that there is a CSINode, which the Node owns, with these drivers.
func (c *csiNode) restore(ctx context.Context, owner types.UID, drivers []string) {
	c.warn(ctx, c.retry(ctx, func(ctx context.Context) error {
		_, err := c.ensure(ctx, owner)
		return err
	}))
	for _, driver := range drivers {
		c.update(ctx, driver)
	}
}

func (c *csiNode) update(ctx context.Context, driver string) { c.warn(ctx, c.publish(ctx, driver)) }

func (c *csiNode) warn(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		c.log.Warn("Writing the CSINode failed", "err", err)
	}
}

// publish adds, changes or removes a driver, as its registrations now stand. The labels
// come first: a provisioner looks on the Node for each key that the CSINode names.
func (c *csiNode) publish(ctx context.Context, driver string) error {
	return c.retry(ctx, func(ctx context.Context) error {
		p := c.plugin(driver)
		node, err := c.nodes.Get(ctx, c.name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if err := c.describeNode(ctx, node, driver, p); err != nil {
			return err
		}
		object, err := c.ensure(ctx, node.UID)
		if err != nil {
			return err
		}
		return c.setEntry(ctx, object, driver, p)
	})
}

// retry gives up only when the apiserver has refused what is written.
func (c *csiNode) retry(ctx context.Context, write func(context.Context) error) (err error) {
	logged := false
	apiRetries.Retry(ctx, func() bool {
		c.writing.Lock()
		defer c.writing.Unlock()
		request, cancel := context.WithTimeout(ctx, apiTimeout)
		defer cancel()
		err = write(request)
		over := err == nil || errors.Is(err, errTopology) || apierrors.IsInvalid(err) || apierrors.IsForbidden(err)
		if !over && !logged {
			logged = true
			c.warn(ctx, err)
		}
		return over
	})
	return err
}

// describeNode leaves the labels of a driver that has gone, as the kubelet does: other
// drivers may share them.
func (c *csiNode) describeNode(ctx context.Context, node *v1.Node, driver string, p *plugin) error {
	ids := map[string]string{}
	if json.Unmarshal([]byte(node.Annotations[nodeIDAnnotation]), &ids) != nil || ids == nil {
		ids = map[string]string{}
	}
	was := maps.Clone(ids)
	type metadata struct {
		Labels      map[string]string  `json:"labels,omitempty"`
		Annotations map[string]*string `json:"annotations"`
	}
	patch := metadata{Labels: map[string]string{}, Annotations: map[string]*string{nodeIDAnnotation: nil}}
	if delete(ids, driver); p != nil {
		ids[driver] = p.info.GetNodeId()
		for key, value := range p.info.GetAccessibleTopology().GetSegments() {
			if have, found := node.Labels[key]; !found {
				patch.Labels[key] = value
			} else if have != value {
				return fmt.Errorf("%w: its label %s is %q, not %.100q", errTopology, key, have, value)
			}
		}
	}
	if len(patch.Labels) == 0 && maps.Equal(was, ids) {
		return nil
	}
	if len(ids) > 0 {
		text, _ := json.Marshal(ids) // strings cannot fail
		patch.Annotations[nodeIDAnnotation] = new(string(text))
	}
	body, _ := json.Marshal(map[string]metadata{"metadata": patch})
	if _, err := c.nodes.Patch(ctx, c.name, types.MergePatchType, body, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("labelling the Node: %w", err)
	}
	return nil
}

func (c *csiNode) ensure(ctx context.Context, owner types.UID) (*storagev1.CSINode, error) {
	object, err := c.csiNodes.Get(ctx, c.name, metav1.GetOptions{})
	missing := apierrors.IsNotFound(err)
	if missing {
		object = &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: c.name}}
	} else if err != nil {
		return nil, err
	}
	want := object.DeepCopy()
	want.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: c.name, UID: owner}}
	metav1.SetMetaDataAnnotation(&want.ObjectMeta, v1.MigratedPluginsAnnotationKey, strings.Join(migratedPlugins, ","))
	switch {
	case missing:
		return c.csiNodes.Create(ctx, want, metav1.CreateOptions{})
	case equality.Semantic.DeepEqual(object, want):
		return object, nil
	}
	return c.csiNodes.Update(ctx, want, metav1.UpdateOptions{})
}

// setEntry changes an entry in place if the API lets it, which is at most for the
// attach limit. Otherwise it removes the entry and adds it again.
func (c *csiNode) setEntry(ctx context.Context, object *storagev1.CSINode, driver string, p *plugin) (err error) {
	if i := slices.IndexFunc(object.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == driver }); i >= 0 {
		slices.Sort(object.Spec.Drivers[i].TopologyKeys)
		if p != nil {
			if equality.Semantic.DeepEqual(object.Spec.Drivers[i], p.entry()) {
				return nil
			}
			object.Spec.Drivers[i] = p.entry()
			if _, err := c.csiNodes.Update(ctx, object, metav1.UpdateOptions{}); !apierrors.IsInvalid(err) {
				return err
			}
		}
		object.Spec.Drivers = slices.Delete(object.Spec.Drivers, i, i+1)
		if object, err = c.csiNodes.Update(ctx, object, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	if p != nil {
		object.Spec.Drivers = append(object.Spec.Drivers, p.entry())
		_, err = c.csiNodes.Update(ctx, object, metav1.UpdateOptions{})
	}
	return err
}

func (p *plugin) entry() storagev1.CSINodeDriver {
	entry := storagev1.CSINodeDriver{
		Name: p.name, NodeID: p.info.GetNodeId(), TopologyKeys: slices.Sorted(maps.Keys(p.info.GetAccessibleTopology().GetSegments())),
	}
	if limit := p.limit.Load(); limit > 0 {
		entry.Allocatable = &storagev1.VolumeNodeResources{Count: new(int32(min(limit, math.MaxInt32)))}
	}
	return entry
}
