package main

import (
	"context"
	"crypto/rand"
	"errors"
	"log"
	"path"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/resizelet/resizelet/test/csidriver/control"
)

// interceptor records the calls about volumes, lets each volume have one at a time, and applies the faults.
type interceptor struct {
	dir control.Dir

	mu       sync.Mutex
	inFlight map[string]context.Context // by volume
}

type volumeRequest interface {
	proto.Message
	GetVolumeId() string
}

func (i *interceptor) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	about, ok := request.(volumeRequest)
	if !ok {
		return handler(ctx, request)
	}
	if about.GetVolumeId() == "" {
		return nil, missing("the volume's ID")
	}
	call := control.Call{ID: rand.Text(), Method: control.Method(path.Base(info.FullMethod)), Volume: about.GetVolumeId()}
	if call.Request, err = proto.Marshal(about); err != nil {
		return nil, err
	}
	i.note(call, control.Begun)
	defer func() {
		if violation, ok := errors.AsType[control.OrderError](err); ok {
			call.Violation, err = violation, status.Error(codes.FailedPrecondition, err.Error())
		}
		call.Code, call.Error = status.Code(err), status.Convert(err).Message()
		i.note(call, control.Answered)
	}()

	switch call.Method {
	case control.Stage, control.Unstage, control.Publish, control.Unpublish, control.Expand:
		if abandoned, busy := i.acquire(ctx, call.Volume); busy {
			if !abandoned {
				call.Violation = control.ErrOverlap
			}
			return nil, status.Error(codes.Aborted, "the volume has an operation pending")
		}
		defer i.release(call.Volume)
	default:
	}

	fault := i.dir.Fault(call.Method, call.Volume)
	switch fault {
	case control.Fail:
		return nil, status.Error(codes.Internal, control.FailMessage)
	case control.Quote:
		return nil, status.Errorf(codes.Internal, "%s: %v", control.FailMessage, request)
	case control.Pretend:
		return &emptypb.Empty{}, nil
	case control.Hang:
		i.hang(call, fault)
	default:
	}
	reply, err = handler(ctx, request)
	if fault == control.HangAfter {
		i.hang(call, fault)
	}
	if fault == control.TimeOut && err == nil {
		return nil, status.Error(codes.DeadlineExceeded, "the test has made this call time out")
	}
	return reply, err
}

// acquire fails if the volume has a call. A caller that has given up on that one, or died, is right to try again.
func (i *interceptor) acquire(ctx context.Context, volume string) (abandoned, busy bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	other, busy := i.inFlight[volume]
	if !busy {
		i.inFlight[volume] = ctx
		return false, false
	}
	// The caller's deadline passes a moment before ours.
	deadline, has := other.Deadline()
	return other.Err() != nil || has && time.Until(deadline) < time.Second, true
}

func (i *interceptor) release(volume string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	delete(i.inFlight, volume)
}

func (i *interceptor) hang(call control.Call, fault control.Fault) {
	i.note(call, control.Hanging)
	for i.dir.Fault(call.Method, call.Volume) == fault {
		time.Sleep(20 * time.Millisecond)
	}
}

func (i *interceptor) note(call control.Call, state control.State) {
	call.State = state
	if err := i.dir.Note(call); err != nil {
		log.Fatal(err)
	}
}

func missing(field string) error { return status.Error(codes.InvalidArgument, field+" is missing") }
