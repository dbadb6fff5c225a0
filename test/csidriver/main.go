// Command csidriver is a CSI driver for tests. A volume is a sparse file, which is
// attached as a loop device and formatted with XFS. What is staged and published
// is read from the kernel, so the driver can be killed at any time. It records
// its calls, notes each that breaks CSI's order, and hangs or fails on request:
// see package control.
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"os"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"github.com/resizelet/resizelet/test/csidriver/control"
)

type driver struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
	csi.UnimplementedNodeServer

	name, node string
	dir        control.Dir
	tools      string
	maxVolumes int64
	// What it does, and says that it does.
	attaches, stages, setsGroup, healthCall bool
}

func main() {
	d := &driver{}
	socket := flag.String("socket", "", "where to listen")
	flag.StringVar(&d.name, "name", "", "the driver's name")
	flag.StringVar(&d.node, "node", "", "the node's ID")
	flag.StringVar((*string)(&d.dir), "dir", "", "the directory for volumes, the record and the switches")
	flag.StringVar(&d.tools, "tools", "", "the directory with mkfs.xfs and xfs_growfs, in the mount namespace of process 1")
	flag.Int64Var(&d.maxVolumes, "max-volumes", 0, "the attach limit to report")
	flag.BoolVar(&d.attaches, "attach", true, "attach in ControllerPublishVolume, and not on the node")
	flag.BoolVar(&d.stages, "stage", true, "have NodeStageVolume")
	flag.BoolVar(&d.setsGroup, "mount-group", false, "apply fsGroup in the agent's place")
	flag.BoolVar(&d.healthCall, "health-call", false, "report health in NodeGetVolumeHealth, and not with the statistics")
	flag.Parse()

	_ = os.Remove(*socket) // that of an earlier run
	listener, err := net.Listen("unix", *socket)
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(grpc.UnaryInterceptor((&interceptor{dir: d.dir, inFlight: map[string]context.Context{}}).intercept))
	csi.RegisterIdentityServer(server, d)
	csi.RegisterControllerServer(server, d)
	csi.RegisterNodeServer(server, d)
	log.Fatal(server.Serve(listener))
}

func (d *driver) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: d.name, VendorVersion: "1"}, nil
}

func (*driver) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{}, nil
}

func (*driver) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	service := func(kind csi.PluginCapability_Service_Type) *csi.PluginCapability {
		return &csi.PluginCapability{Type: &csi.PluginCapability_Service_{Service: &csi.PluginCapability_Service{Type: kind}}}
	}
	return &csi.GetPluginCapabilitiesResponse{Capabilities: []*csi.PluginCapability{
		service(csi.PluginCapability_Service_CONTROLLER_SERVICE),
		service(csi.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS),
		{Type: &csi.PluginCapability_VolumeExpansion_{VolumeExpansion: &csi.PluginCapability_VolumeExpansion{Type: csi.PluginCapability_VolumeExpansion_ONLINE}}},
	}}, nil
}

func (d *driver) topology() *csi.Topology {
	return &csi.Topology{Segments: map[string]string{d.name + "/rack": "first"}}
}
