package csi_test

import (
	"context"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
)

// stub is a driver that only registers, and can say what no real one would.
type stub struct {
	registration.UnimplementedRegistrationServer
	csi.UnimplementedNodeServer
	name, version string
	topology      map[string]string
	limit         atomic.Int64
	told          atomic.Pointer[registration.RegistrationStatus]
}

func (s *stub) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: s.name, SupportedVersions: []string{s.version}}, nil
}

func (s *stub) NotifyRegistrationStatus(_ context.Context, status *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	s.told.Store(status)
	return &registration.RegistrationStatusResponse{}, nil
}

func (s *stub) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: "id", MaxVolumesPerNode: s.limit.Load(), AccessibleTopology: &csi.Topology{Segments: s.topology}}, nil
}

func (s *stub) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

func (s *stub) serve(t *testing.T) {
	listener, err := net.Listen("unix", filepath.Join(cluster.RootDir, "plugins_registry", filepath.Base(s.name)+".sock"))
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	registration.RegisterRegistrationServer(server, s)
	csi.RegisterNodeServer(server, s)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
}

func TestBadDriversAreToldWhyAndALimitIsFollowed(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet has other words, and its gate for the limit is off")
	t.Parallel()
	e := cluster.New(t)
	for reason, s := range map[string]*stub{
		"is not a CSI driver's name": {name: "../escape", version: "1.0.0"},
		"none is 1.x":                {name: "old.test", version: "0.3.0"},
		"disagrees with the Node":    {name: "moved.test", version: "1.0.0", topology: map[string]string{v1.LabelHostname: "elsewhere"}},
		"forbidden":                  {name: "greedy.test", version: "1.0.0", topology: map[string]string{"node-restriction.kubernetes.io/trusted": "true"}},
	} {
		s.serve(t)
		e.Eventually(s.name+" to be refused", func() error {
			return want(strings.Contains(s.told.Load().GetError(), reason), "it was told %v", s.told.Load())
		})
	}

	s := &stub{name: "slots.test", version: "v1.1.0"}
	drivers := e.Admin.StorageV1().CSIDrivers()
	_, err := drivers.Create(e.Ctx, &storagev1.CSIDriver{
		ObjectMeta: metav1.ObjectMeta{Name: s.name}, Spec: storagev1.CSIDriverSpec{NodeAllocatableUpdatePeriodSeconds: new(int64(10))},
	}, metav1.CreateOptions{})
	e.Must(err)
	defer func() { e.Must(drivers.Delete(e.Ctx, s.name, metav1.DeleteOptions{})) }()
	s.limit.Store(25)
	s.serve(t)
	for _, limit := range []int32{25, 23} {
		s.limit.Store(int64(limit))
		e.Eventually("the attach limit to follow the driver", func() error {
			got := *loopcsi.WaitRegistered(e, s.name).Allocatable.Count
			return want(got == limit, "it is %d, want %d", got, limit)
		})
	}
}
