package cri

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// The classes of a failed call, for errors.Is. An error in none of them is the
// runtime's own refusal, and the call is over.
var (
	// ErrNotFound means that the sandbox, container or image does not exist.
	ErrNotFound = errors.New("not found")
	// ErrUnknownOutcome means that the request was sent and no answer came: a
	// time-out, a cancellation or a broken connection. It may still take effect.
	ErrUnknownOutcome = errors.New("outcome unknown")
	// ErrUnreachable means that the runtime did not take the request, so nothing changed.
	ErrUnreachable = errors.New("runtime unreachable")
)

// notInitialized is how containerd turns every call away while it starts. Its
// releases give that different codes.
const notInitialized = "server is not initialized yet"

// callError reads as the runtime's own words, which end up in pod status, and
// unwraps to its class, its gRPC status and the error of an ended context.
type callError struct {
	text   string
	causes []error
}

func (e *callError) Error() string   { return e.text }
func (e *callError) Unwrap() []error { return e.causes }

func classify(ctx context.Context, method string, err error, sent bool) error {
	if err == nil {
		return nil
	}
	s := status.Convert(err)
	e := &callError{text: method + ": " + s.Message(), causes: []error{err}}
	switch code := s.Code(); {
	case !sent, strings.HasPrefix(s.Message(), notInitialized):
		e.causes = append(e.causes, ErrUnreachable)
	case code == codes.NotFound:
		e.causes = append(e.causes, ErrNotFound)
	// A runtime that sees the deadline pass first may report it under any code.
	case code == codes.DeadlineExceeded, code == codes.Canceled, code == codes.Unavailable, code == codes.Internal, ctx.Err() != nil:
		e.causes = append(e.causes, ErrUnknownOutcome)
	}
	if ctx.Err() != nil {
		e.causes = append(e.causes, ctx.Err())
	}
	return e
}

// ignoreNotFound serves the calls whose aim is that something be gone.
func ignoreNotFound(err error) error {
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}
