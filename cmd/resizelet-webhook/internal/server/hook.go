// Package server is what the webhooks of resizelet-webhook share: HTTPS with
// certificates that reload, the AdmissionReview exchange, health and metrics.
package server

import (
	"context"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/client-go/rest"
)

// Worker is a part of the server that has background work.
type Worker interface {
	// Run does that work until ctx ends, which is after the last review has
	// returned. An error ends the process.
	Run(ctx context.Context) error
	// Ready says why the server should get no requests yet, or is nil.
	Ready() error
}

// Hook is one admission webhook.
type Hook interface {
	Worker
	// Review answers one request, and may be called before the hook is ready. The
	// deadline of ctx leaves just the time to send the answer. The server fills in
	// the response's UID. An error means that the request is malformed.
	Review(ctx context.Context, request *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error)
}

// Environment is what the process gives each hook.
type Environment struct {
	// API has no client-side rate limit. Copy it before changing it.
	API *rest.Config
	// Namespace is the webhook's own.
	Namespace string
	// Authenticated is whether only the apiserver can reach Review. Otherwise a
	// request may be anyone's invention.
	Authenticated bool
	Metrics       prometheus.Registerer
	Log           *slog.Logger
}

// Allow is the response that lets a request through.
func Allow(warnings ...string) *admissionv1.AdmissionResponse {
	return &admissionv1.AdmissionResponse{Allowed: true, Warnings: warnings}
}
