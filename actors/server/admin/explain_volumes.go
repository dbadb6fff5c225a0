package admin

import (
	"fmt"
	"strings"
	"time"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/podcache"
)

// explainVolumes says what a pod's volumes wait for.
func (s snapshot) explainVolumes(pod *podcache.Pod, now time.Time) (sentences []string) {
	if pod.VolumeFailure != "" {
		sentences = append(sentences, fmt.Sprintf("Not all of the pod's volumes are set up and current: %s.", pod.VolumeFailure))
	}
	if s.parts.Volumes == nil {
		return sentences
	}
	for _, wait := range s.parts.Volumes.Waits(pod.UID) {
		switch text := wait.Error(); {
		case strings.Contains(pod.VolumeFailure, text):
		case wait.Mounted:
			sentences = append(sentences, fmt.Sprintf("%s. It stays mounted meanwhile.", text))
		default:
			sentences = append(sentences, fmt.Sprintf("%s (%s so far).", text, report.Age(now.Sub(wait.Since))))
		}
	}
	return sentences
}
