package userns

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"os/user"
	"strings"
	"time"
)

const (
	// owner is the user whose subordinate IDs are the pods', under either agent.
	owner = "kubelet"
	// lookUpTimeout bounds getsubids, which may ask a directory service.
	lookUpTimeout = 30 * time.Second
)

// SubordinateIDs is the Pool of a real node: the range of the user kubelet, or every ID if there is no such user.
func SubordinateIDs(ctx context.Context) (Range, error) {
	if _, err := user.Lookup(owner); errors.Is(err, user.UnknownUserError(owner)) {
		return Range{0, math.MaxUint32}, nil
	} else if err != nil {
		return Range{}, err
	}
	return rangeOfOwner(ctx)
}

func rangeOfOwner(ctx context.Context) (Range, error) {
	users, err := getsubids(ctx, owner)
	if err != nil {
		return Range{}, err
	}
	groups, err := getsubids(ctx, "-g", owner)
	if err == nil && groups != users {
		err = fmt.Errorf("the subordinate user and group IDs of the user %s differ: give it the same range in /etc/subuid and /etc/subgid", owner)
	}
	return users, err
}

// getsubids prints a line such as "0: kubelet 65536 7208960" for each range.
func getsubids(ctx context.Context, args ...string) (ids Range, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "getsubids", args...)
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	if err != nil {
		return ids, fmt.Errorf("the user %s exists, so pods get its subordinate IDs, and getsubids cannot give them: %w", owner, err)
	}
	text := strings.TrimSpace(string(out))
	if _, err := fmt.Sscanf(text, "0: "+owner+" %d %d", &ids.First, &ids.Length); err != nil || strings.Contains(text, "\n") {
		return ids, fmt.Errorf("the user %s must have one range of subordinate IDs, and getsubids prints %.200q", owner, text)
	}
	return ids, nil
}
