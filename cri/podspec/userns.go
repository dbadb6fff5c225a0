package podspec

import (
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// UserNamespace maps so many of the node's user and group IDs to those from 0 on.
func UserNamespace(first, length uint32) *runtimeapi.UserNamespace {
	ids := []*runtimeapi.IDMapping{{HostId: first, Length: length}}
	return &runtimeapi.UserNamespace{Mode: runtimeapi.NamespaceMode_POD, Uids: ids, Gids: ids}
}

// EnterUserNamespace puts a sandbox, and a container of it unless that is nil, in a user
// namespace. The container's mounts are mapped alike, so their files keep their owners.
func EnterUserNamespace(users *runtimeapi.UserNamespace, sandbox *runtimeapi.PodSandboxConfig, container *runtimeapi.ContainerConfig) {
	sandbox.Linux.SecurityContext.NamespaceOptions.UsernsOptions = users
	if container == nil {
		return
	}
	container.Linux.SecurityContext.NamespaceOptions.UsernsOptions = users
	for _, m := range container.Mounts {
		m.UidMappings, m.GidMappings = users.GetUids(), users.GetGids()
	}
}
