package main

import (
	"math"
	"time"

	"github.com/resizelet/resizelet/actors/core/resources"
)

// vpa is the target of the Vertical Pod Autoscaler's recommender with its default flags: the
// 90th percentile and 15% more, of CPU samples and of eight daily peaks of memory, whose
// weights halve each day. It has no floors and no bump after a kill, and its buckets are finer.
type vpa struct {
	// leastChange is the share by which a target must differ from the size to be applied.
	leastChange float64
}

func (v vpa) replay(t trace) (sizes []resources.Requests) {
	const peaksKept = 8
	var histograms [len(resources.All)]histogram
	memory := &histograms[resources.Memory]
	peaks := map[time.Duration]int64{} // by day
	size := t.firstSize()
	for _, s := range t.samples {
		sizes = append(sizes, size)
		age := s.at - t.samples[0].at
		histograms[resources.CPU].add(s.usage[resources.CPU], age)
		today := age.Truncate(day)
		if peak, known := peaks[today]; !known || s.usage[resources.Memory] > peak {
			peaks[today], *memory = s.usage[resources.Memory], histogram{}
			for past := today - (peaksKept-1)*day; past <= today; past += day {
				if peak, known := peaks[past]; known {
					memory.add(peak, past)
				}
			}
		}
		for _, r := range resources.All {
			target := max(histograms[r].percentile(0.9)*115/100, 1)
			if math.Abs(float64(target-size[r])) >= v.leastChange*float64(size[r]) {
				size[r] = target
			}
		}
	}
	return sizes
}

// histogram has buckets that are 1% wide.
type histogram struct {
	buckets []bucket
	weight  float64
}

type bucket struct {
	weight float64
	most   int64
}

func (h *histogram) add(value int64, at time.Duration) {
	i, weight := int(math.Log1p(float64(value))/math.Log(1.01)), math.Exp2(float64(at)/float64(day))
	if i >= len(h.buckets) {
		h.buckets = append(h.buckets, make([]bucket, i+1-len(h.buckets))...)
	}
	h.buckets[i] = bucket{h.buckets[i].weight + weight, max(h.buckets[i].most, value)}
	h.weight += weight
}

func (h *histogram) percentile(share float64) int64 {
	above := 0.0
	for i := len(h.buckets) - 1; i >= 0; i-- {
		if above += h.buckets[i].weight; above > (1-share)*h.weight {
			return h.buckets[i].most
		}
	}
	return 0
}
