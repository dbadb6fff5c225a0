package config

import (
	"strings"
	"testing"
)

func TestClearingUpNeedsOnlyTheRootDir(t *testing.T) {
	for flag, action := range map[string]Action{"--thaw": Thaw, "--write-checkpoints": WriteCheckpoints, "--unlabel-node": UnlabelNode} {
		c, err := Parse(strings.Fields(flag + " --node-ip nonsense -v 2 --max-pods=many stray --root_dir /srv/node --config /absent"))
		if err != nil || c.Action != action || c.Layout().Root != "/srv/node" {
			t.Errorf("%s: got %+v, %v", flag, c, err)
		}
	}
}
