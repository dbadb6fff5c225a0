package report

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// CPU spells millicores as people do: 250m, 2.
func CPU(millicores int64) string {
	if millicores%1000 == 0 {
		return strconv.FormatInt(millicores/1000, 10)
	}
	return fmt.Sprintf("%dm", millicores)
}

// Memory spells bytes in the largest unit that keeps them above 1, to a tenth.
func Memory(bytes int64) string {
	value, unit := float64(bytes), ""
	for _, larger := range []string{"Ki", "Mi", "Gi", "Ti"} {
		if max(value, -value) < 1024 {
			break
		}
		value, unit = value/1024, larger
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + unit
}

// String names the resources of which there is some: "500m CPU and 1Gi memory".
func (r Resources) String() string {
	var parts []string
	if r.MilliCPU != 0 {
		parts = append(parts, CPU(r.MilliCPU)+" CPU")
	}
	if r.Memory != 0 {
		parts = append(parts, Memory(r.Memory)+" memory")
	}
	if parts == nil {
		return "nothing"
	}
	return strings.Join(parts, " and ")
}

// Age spells a duration to the second, or to the millisecond below that.
func Age(d time.Duration) string {
	if d < time.Second {
		return max(d, 0).Round(time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}
