package check

import (
	"context"
	"encoding/json"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/version"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/cmd/resizelet/internal/config"
)

// maxSkew is how many releases a node may be behind the apiserver. It may not be ahead.
const maxSkew = 3

// release compares the one that resizelet would stand in for with the Node's and the apiserver's.
func (c *checker) release(ctx context.Context, core *apiclient.Client, node *v1.Node) {
	own, runs := c.cfg.Release, node.Status.NodeInfo.KubeletVersion
	switch theirs, _ := config.ReleaseOf(runs); {
	case !theirs.Supported():
		c.add(Force, "node", "a swap with the kubelet %s is untested: resizelet knows %s to %s", runs, config.Oldest, config.Newest)
	case theirs != own:
		c.add(Force, "node", "%s runs %s, and resizelet would stand in for %s: restart a kubelet that was upgraded, or give --version=%[2]s", node.Name, runs, own)
	default:
		c.add(OK, "node", "%s runs %s", node.Name, runs)
	}

	var info version.Info
	var server config.Release
	text, err := core.RESTClient().Get().AbsPath("/version").DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(text, &info)
	}
	if err == nil {
		server, err = config.ReleaseOf(info.GitVersion)
	}
	switch {
	case err != nil:
		c.add(Note, "node", "cannot read the apiserver's version: %v", err)
	case own > server || own+maxSkew < server:
		c.add(Force, "node", "a node of %s is outside the version skew policy of the apiserver %s", own, info.GitVersion)
	}
}
