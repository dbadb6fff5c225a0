package node

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// lookupTimeout keeps a dead name server from holding up the daemon's start.
const lookupTimeout = 2 * time.Second

// findAddresses returns the addresses that the node gives itself. It has none
// where it waits for a cloud controller's.
func findAddresses(ctx context.Context, s Settings) ([]v1.NodeAddress, error) {
	if s.ExternalCloud && len(s.IPs) == 0 {
		return nil, nil
	}
	local, err := localIPs()
	if err != nil {
		return nil, fmt.Errorf("list the machine's addresses: %w", err)
	}
	ips := s.givenIPs()
	for _, ip := range ips {
		if !slices.Contains(local, ip) {
			return nil, fmt.Errorf("--node-ip %s is on none of the machine's interfaces", ip)
		}
	}
	if len(ips) == 0 {
		ip, err := detectIP(ctx, s, local)
		if err != nil {
			return nil, fmt.Errorf("detect the node's address (set it with --node-ip): %w", err)
		}
		ips = []netip.Addr{ip}
	}
	var addresses []v1.NodeAddress
	for _, ip := range ips {
		addresses = append(addresses, v1.NodeAddress{Type: v1.NodeInternalIP, Address: ip.String()})
	}
	return append(addresses, v1.NodeAddress{Type: v1.NodeHostName, Address: s.Name}), nil
}

// givenIPs is the addresses that the operator chose, if any.
func (s Settings) givenIPs() []netip.Addr {
	if len(s.IPs) == 0 || s.IPs[0].IsUnspecified() {
		return nil
	}
	return s.IPs
}

// detectIP takes the address that the node's name stands for, or else that of
// the default route.
func detectIP(ctx context.Context, s Settings, local []netip.Addr) (netip.Addr, error) {
	if ip, err := netip.ParseAddr(s.Name); err == nil {
		return ip, nil
	}
	family := netip.IPv4Unspecified()
	if len(s.IPs) > 0 {
		family = s.IPs[0]
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	named, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", s.Name) // many nodes' names do not resolve
	if ip, ok := chooseIP(named, local, family.Is6()); ok {
		return ip, nil
	}
	routed, err := utilnet.ResolveBindAddress(family.AsSlice())
	ip, _ := netip.AddrFromSlice(routed)
	return ip.Unmap(), err
}

// chooseIP picks a candidate that is this machine's and that others can reach,
// of the preferred family if there is one.
func chooseIP(candidates, local []netip.Addr, preferV6 bool) (netip.Addr, bool) {
	var other netip.Addr
	for _, ip := range candidates {
		switch ip = ip.Unmap(); {
		case !ip.IsGlobalUnicast() || !slices.Contains(local, ip):
		case ip.Is6() == preferV6:
			return ip, true
		case !other.IsValid():
			other = ip
		}
	}
	return other, other.IsValid()
}

func localIPs() ([]netip.Addr, error) {
	addrs, err := net.InterfaceAddrs()
	var ips []netip.Addr
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			ips = append(ips, prefix.Addr())
		}
	}
	return ips, err
}

// addresses is what the Node should list, given what it does.
func (f *facts) addresses(published []v1.NodeAddress) []v1.NodeAddress {
	if len(f.machine.addresses) == 0 || f.ExternalCloud && len(published) > 0 {
		return published
	}
	return f.machine.addresses
}

// hostIPs is the first address and the first of the other family, internal ones
// before external ones.
func hostIPs(addresses []v1.NodeAddress) []string {
	var ips []string
	var first netip.Addr
	for _, kind := range []v1.NodeAddressType{v1.NodeInternalIP, v1.NodeExternalIP} {
		for _, address := range addresses {
			ip, err := netip.ParseAddr(address.Address)
			switch {
			case address.Type != kind || err != nil:
			case len(ips) == 0:
				first, ips = ip, []string{ip.String()}
			case ip.Is6() != first.Is6():
				return append(ips, ip.String())
			}
		}
	}
	return ips
}
