package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// maxReview holds an old and a new object of the apiserver's largest size, 3 MiB.
	maxReview = 7 << 20
	// The apiserver's default and greatest time-outs for a webhook.
	defaultTimeout = 10 * time.Second
	maxTimeout     = 30 * time.Second
)

var reviewType = metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: "AdmissionReview"}

type outcome string

const (
	allowed         outcome = "allowed"
	refused         outcome = "refused"
	malformed       outcome = "malformed"
	unauthenticated outcome = "unauthenticated"
)

func (s *Server) review(hook Hook, w http.ResponseWriter, r *http.Request) outcome {
	ctx, cancel := context.WithTimeout(r.Context(), budget(r.URL.Query().Get("timeout")))
	defer cancel()
	if err := s.authenticate(r.TLS); err != nil {
		http.Error(w, err.Error(), http.StatusUnauthorized)
		return unauthenticated
	}
	request, status, err := read(w, r)
	if err != nil {
		http.Error(w, err.Error(), status)
		return malformed
	}
	response, err := hook.Review(ctx, request)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return malformed
	}
	response.UID = request.UID
	response.Warnings = append(response.Warnings, s.expiryWarnings(time.Now())...)
	w.Header().Set("Content-Type", "application/json")
	if err := json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: reviewType, Response: response}); err != nil {
		s.log.Warn("Cannot send an answer", "path", r.URL.Path, "err", err)
	}
	if response.Allowed {
		return allowed
	}
	return refused
}

// budget is how long a hook may take, given the time-out that the apiserver
// announces. That is rounded up to a second, and began before the request arrived.
func budget(announced string) time.Duration {
	timeout, err := time.ParseDuration(announced)
	if err != nil || timeout <= 0 {
		timeout = defaultTimeout
	}
	timeout = min(timeout, maxTimeout)
	return max(timeout-1250*time.Millisecond, timeout/2)
}

// read returns the request in a review, or an error with its HTTP status.
func read(w http.ResponseWriter, r *http.Request) (*admissionv1.AdmissionRequest, int, error) {
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		return nil, http.StatusUnsupportedMediaType, errors.New("the Content-Type must be application/json")
	}
	tooLarge := fmt.Errorf("a review may have %d MiB at most", maxReview>>20)
	if r.ContentLength > maxReview {
		return nil, http.StatusRequestEntityTooLarge, tooLarge
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxReview))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, http.StatusRequestEntityTooLarge, tooLarge
	} else if err != nil {
		return nil, http.StatusBadRequest, fmt.Errorf("read the review: %w", err)
	}
	request, err := decode(body)
	return request, http.StatusBadRequest, err
}

func decode(body []byte) (*admissionv1.AdmissionRequest, error) {
	var review admissionv1.AdmissionReview
	if err := json.Unmarshal(body, &review); err != nil {
		return nil, fmt.Errorf("decode the review: %w", err)
	}
	if review.TypeMeta != reviewType {
		return nil, fmt.Errorf("the body must be an %s of %s", reviewType.Kind, reviewType.APIVersion)
	}
	if review.Request == nil || review.Request.UID == "" {
		return nil, errors.New("the review has no request with a uid")
	}
	return review.Request, nil
}
