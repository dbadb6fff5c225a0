package parity

import "slices"

// volumeKind is that of the volume which containers with HasVolume mount at /data.
type volumeKind string

const (
	persistentVolume volumeKind = "persistent"
	genericEphemeral volumeKind = "genericEphemeral"
	inlineVolume     volumeKind = "inline"
	imageVolume      volumeKind = "image"
)

// deviceKind is what containers with HasDevice ask for.
type deviceKind string

const (
	extendedResource deviceKind = "extendedResource"
	pluginDevice     deviceKind = "plugin"
	claimedDevice    deviceKind = "claim"
)

// fault is a driver's, and holds up the whole pod until a step provides the cure.
type fault string

const (
	driverLate     fault = "driverLate"
	stageFails     fault = "stageFails"
	publishFails   fault = "publishFails"
	unpublishFails fault = "unpublishFails"
	prepareFails   fault = "prepareFails"
)

func (s *scenario) hasClaimedVolume() bool {
	return s.Volume == persistentVolume || s.Volume == genericEphemeral
}

// boundLater reports whether the pod must exist before its claim can be allocated, or its volume bound.
func (s *scenario) boundLater() bool {
	return s.Device == claimedDevice || s.Volume == genericEphemeral
}

func (s *scenario) lacksNothing() bool {
	return s.Fault == "" && !slices.ContainsFunc(s.Containers, func(c container) bool { return c.Lacks != "" })
}

// addFeatures draws what involves a plugin or a registry's login, and the resize hooks.
func (s *scenario) addFeatures(d dice) {
	s.drawVolumeAndDevice(d)
	withVolume, withDevice := d.IntN(len(s.Containers)), d.IntN(len(s.Containers))
	for i := range s.Containers {
		c := &s.Containers[i]
		c.HasVolume = s.Volume != "" && (i == withVolume || d.percent(60))
		c.HasDevice = s.Device != "" && (i == withDevice || d.percent(50))
		if s.Owner == ownerFile {
			continue
		}
		c.PrivateImage = c.Lacks == "" && d.percent(7)
		if c.Role != roleInit && s.Device != claimedDevice && d.percent(22) {
			c.Handlers[callResize] = handler{Exec: true, Reply: oneOf(d, succeeds, succeeds, succeeds, fails)}
		}
	}
	if s.Oddity == "" && (s.Device == extendedResource || s.Device == pluginDevice) && s.Owner != ownerFile && d.percent(10) {
		s.Oddity = tooManyDevices
	}
	// The kubelet's back-off would grow to minutes while a batch gathers for its outage.
	if s.lacksNothing() && s.Outage == noOutage && (s.Oddity == "" || s.Oddity == hostNetwork) {
		s.drawFault(d, &s.Containers[withVolume])
	}
}

func (s *scenario) drawVolumeAndDevice(d dice) {
	volumes, devices := []volumeKind{imageVolume}, []deviceKind{extendedResource, pluginDevice, pluginDevice}
	if s.Owner != ownerFile { // a static pod may name no object
		volumes = append(volumes, imageVolume, persistentVolume, persistentVolume, persistentVolume, inlineVolume, inlineVolume)
		devices = append(devices, claimedDevice, claimedDevice)
	}
	if s.Owner == "" { // the volume's claim has the pod's name, which must be known
		volumes = append(volumes, genericEphemeral, genericEphemeral)
	}
	s.Volume, s.Device = sometimes(d, 40, volumes...), sometimes(d, 30, devices...)
}

func (s *scenario) drawFault(d dice, withVolume *container) {
	private := slices.IndexFunc(s.Containers, func(c container) bool { return c.PrivateImage })
	switch {
	case private >= 0 && d.percent(50):
		for i := range s.Containers { // they would all lack the Secret
			s.Containers[i].PrivateImage = i == private
		}
		s.Containers[private].Lacks = pullSecret
	case s.Device == claimedDevice && d.percent(35):
		s.Fault = prepareFails
	case s.hasClaimedVolume():
		s.Fault = sometimes(d, 55, driverLate, stageFails, publishFails, unpublishFails)
	case s.Volume == inlineVolume:
		s.Fault = sometimes(d, 40, driverLate)
	case s.Volume == imageVolume && d.percent(35):
		for i := range s.Containers {
			s.Containers[i].HasVolume = false
		}
		withVolume.HasVolume, withVolume.Lacks = true, volumeImage
	}
}
