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
		switch {
		case strings.Contains(pod.VolumeFailure, fmt.Sprintf("%q: %v", wait.Name, wait)):
		case wait.Mounted:
			sentences = append(sentences, fmt.Sprintf("Volume %q is mounted, and waits for %s.", wait.Name, wait.What()))
		default:
			sentences = append(sentences, fmt.Sprintf("Volume %q has waited %s, and now waits for %s.", wait.Name, report.Age(now.Sub(wait.Since)), wait.What()))
		}
	}
	return sentences
}
