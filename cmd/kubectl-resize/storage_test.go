package main

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestClaimIsJudged(t *testing.T) {
	storage := func(size string) v1.ResourceList {
		return v1.ResourceList{v1.ResourceStorage: resource.MustParse(size)}
	}
	for _, c := range []struct {
		request, allocated, capacity string
		stage                        v1.ClaimResourceStatus
		want                         outcome
		says                         string
	}{
		{"2Gi", "1Gi", "1Gi", "", waiting, "yet to grow the disk"},
		{"2Gi", "2Gi", "1Gi", v1.PersistentVolumeClaimNodeResizePending, waiting, "yet to grow the file system"},
		{"2Gi", "2Gi", "1Gi", v1.PersistentVolumeClaimNodeResizeInfeasible, infeasible, "refuses"},
		{"2Gi", "9Ti", "1Gi", v1.PersistentVolumeClaimControllerResizeInfeasible, waiting, ""},
		{"1500Mi", "1Gi", "1Gi", "", failed, "someone else"},
		{"2Gi", "2Gi", "3Gi", "", done, ""},
	} {
		claim := &v1.PersistentVolumeClaim{Status: v1.PersistentVolumeClaimStatus{
			Capacity: storage(c.capacity), AllocatedResources: storage(c.allocated),
			AllocatedResourceStatuses: map[v1.ResourceName]v1.ClaimResourceStatus{v1.ResourceStorage: c.stage},
		}}
		claim.Spec.Resources.Requests = storage(c.request)
		if got := (claimChange{size: resource.MustParse("2Gi")}).evaluate(claim); got.outcome != c.want || !strings.Contains(got.reason, c.says) {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}
