package config

import (
	"fmt"
	"math"
)

func (s *settings) idsPerPod() uint32 {
	const unit = 1 << 16
	if s.UserNamespaces == nil || s.UserNamespaces.IDsPerPod == nil {
		return unit
	}
	const path = "userNamespaces.idsPerPod"
	ids := between(s, path, *s.UserNamespaces.IDsPerPod, unit, math.MaxUint32)
	s.require(ids%unit == 0, path, fmt.Sprintf("%d is not a multiple of %d", ids, unit))
	return uint32(ids)
}
