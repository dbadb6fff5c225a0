// Package api has the Autosizer resource, which deploy/autosizer-crd.yaml defines.
package api

import (
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
)

var Resource = schema.GroupVersionResource{Group: "resizelet.io", Version: "v1alpha1", Resource: "autosizers"}

type Autosizer struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec   `json:"spec"`
	Status            Status `json:"status"`
}

// Spec has either a Selector or a TargetRef.
type Spec struct {
	Selector   *metav1.LabelSelector                      `json:"selector,omitempty"`
	TargetRef  *autoscalingv1.CrossVersionObjectReference `json:"targetRef,omitempty"`
	Mode       autosizeapi.Mode                           `json:"mode"`
	Containers []ContainerPolicy                          `json:"containers"`
}

// AnyContainer names the policy of the containers that have none of their own.
const AnyContainer = "*"

type ContainerPolicy struct {
	Name       string             `json:"name"`
	MinAllowed v1.ResourceList    `json:"minAllowed,omitempty"`
	MaxAllowed v1.ResourceList    `json:"maxAllowed,omitempty"`
	StartupCPU *resource.Quantity `json:"startupCPU,omitempty"`
}

type Status struct {
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Pods counts those that are sized, and LeftAlone the other selected ones.
	Pods      int `json:"pods"`
	LeftAlone int `json:"leftAlone"`
	// Totals are over the sized containers.
	Totals autosizeapi.ByResource[Totals] `json:"totals,omitzero"`
	// Blocked sums up the condition of that name, for kubectl's column.
	Blocked    string             `json:"blocked,omitempty"`
	Containers []ContainerStatus  `json:"containers,omitempty"`
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

type Totals struct {
	Requested *resource.Quantity `json:"requested,omitempty"`
	Used      *resource.Quantity `json:"used,omitempty"`
	// Saved is by how much the requests are below the pods' original ones. In Recommend
	// mode it is by how much the targets are below the requests. It can be negative.
	Saved *resource.Quantity `json:"saved,omitempty"`
}

// ContainerStatus is the history of one container of a workload. It outlives the pods.
type ContainerStatus struct {
	// Workload is Kind/name. It is empty for pods and Jobs that nothing controls.
	Workload string `json:"workload,omitempty"`
	Name     string `json:"name"`

	autosizeapi.ByResource[Learned] `json:",inline"`
	// UnusedSince is when the last pod went.
	UnusedSince *metav1.Time `json:"unusedSince,omitempty"`
}

type Learned struct {
	// Request and Limit are what a new pod starts with.
	Request *resource.Quantity `json:"request,omitempty"`
	Limit   *resource.Quantity `json:"limit,omitempty"`
	// LowerSince is since when the running pods have been smaller than that.
	LowerSince *metav1.Time `json:"lowerSince,omitempty"`
	// Target is the request that the nodes recommend.
	Target *resource.Quantity `json:"target,omitempty"`
}

// The types of conditions. Blocked and LeftAlone are True or absent.
const (
	Active    = "Active"
	Blocked   = "Blocked"
	LeftAlone = "LeftAlone"
)
