package csi

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	translation "k8s.io/csi-translation-lib"
	intree "k8s.io/csi-translation-lib/plugins"
	"k8s.io/klog/v2"
)

// migratedPlugins are the in-tree kinds of volume that go to a CSI driver, in the
// order of the CSINode's annotation. The controller that attaches volumes reads it.
var migratedPlugins = []string{
	intree.AWSEBSInTreePluginName, intree.AzureDiskInTreePluginName, intree.AzureFileInTreePluginName, intree.CinderInTreePluginName,
	intree.GCEPDInTreePluginName, intree.PortworxVolumePluginName, intree.VSphereInTreePluginName,
}

// Migrate returns a PersistentVolume of such a kind as its CSI driver knows it, and
// any other as it is.
func Migrate(pv *v1.PersistentVolume) (*v1.PersistentVolume, error) {
	translator := translation.New()
	if !translator.IsPVMigratable(pv) {
		return pv, nil
	}
	migrated, err := translator.TranslateInTreePVToCSI(klog.Logger{}, pv)
	if err != nil {
		return nil, fmt.Errorf("translating PersistentVolume %q to CSI: %w", pv.Name, err)
	}
	return migrated, nil
}

// MigratedSpec describes a pod's volume of such a kind. It is attached and staged like
// a persistent one.
func MigratedSpec(pod *v1.Pod, vol *v1.Volume) (Spec, error) {
	pv, err := translation.New().TranslateInTreeInlineVolumeToCSI(klog.Logger{}, vol, pod.Namespace)
	if err != nil {
		return Spec{}, fmt.Errorf("translating it to CSI: %w", err)
	}
	return Spec{
		Pod: pod, Volume: vol.Name, Name: pv.Name, Source: pv.Spec.CSI, ReadOnly: pv.Spec.CSI.ReadOnly,
		AccessModes: pv.Spec.AccessModes, MountOptions: pv.Spec.MountOptions,
	}, nil
}
