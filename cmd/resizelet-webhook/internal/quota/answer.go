package quota

import (
	"fmt"
	"net/http"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/server"
)

// decision is how a review ends. It is a label of a metric.
type decision string

const (
	exempt      decision = "exempt" // no growth, or no bound over it
	fits        decision = "fits"
	unchecked   decision = "unchecked"
	exceeds     decision = "exceeds"
	blocked     decision = "blocked"
	rateLimited decision = "rate_limited"
	unknownPod  decision = "unknown_pod"
	retry       decision = "retry"
)

var decisions = []decision{exempt, fits, unchecked, exceeds, blocked, rateLimited, unknownPod, retry}

type answer struct {
	decision decision
	message  string
}

func tryAgain(cause error) *answer {
	return &answer{retry, fmt.Sprintf("the resize could not be checked; try again: %v", cause)}
}

func (a *answer) response() *admissionv1.AdmissionResponse {
	refusal := &metav1.Status{Status: metav1.StatusFailure, Message: a.message}
	switch a.decision {
	case exempt, fits:
		return server.Allow()
	case unchecked:
		return server.Allow(a.message)
	case exceeds, blocked, unknownPod:
		refusal.Code, refusal.Reason = http.StatusForbidden, metav1.StatusReasonForbidden
	case rateLimited:
		// With a Retry-After, kubectl would hang for up to a minute and say nothing.
		refusal.Code, refusal.Reason = http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests
	case retry:
		// The apiserver passes this on as Retry-After, which client-go obeys by itself.
		refusal.Code, refusal.Reason = http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests
		refusal.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
	}
	return &admissionv1.AdmissionResponse{Result: refusal}
}
