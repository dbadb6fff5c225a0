// Package control is the directory that the test driver shares with a test: the
// record of its calls, and the switches that make one hang or fail. Both are
// files, so they outlast the driver.
package control

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"google.golang.org/grpc/codes"
)

// Dir is one driver's directory.
type Dir string

// Method is the name of a CSI call.
type Method string

// The calls that tests look at.
const (
	Attach    Method = "ControllerPublishVolume"
	Detach    Method = "ControllerUnpublishVolume"
	Stage     Method = "NodeStageVolume"
	Unstage   Method = "NodeUnstageVolume"
	Publish   Method = "NodePublishVolume"
	Unpublish Method = "NodeUnpublishVolume"
	Expand    Method = "NodeExpandVolume"
	Stats     Method = "NodeGetVolumeStats"
	Health    Method = "NodeGetVolumeHealth"
)

// Fault is what the driver does with a call in place of answering it.
type Fault string

const (
	None Fault = ""
	// Fail does nothing, and answers with a final error.
	Fail Fault = "fail"
	// Quote is Fail with the whole request in the error, secrets and tokens included.
	Quote Fault = "quote"
	// Pretend does nothing, and answers with success.
	Pretend Fault = "pretend"
	// TimeOut does the work, and answers that the deadline has passed.
	TimeOut Fault = "time out"
	// Hang waits until the fault is lifted, and then does the work even if the caller has gone.
	Hang Fault = "hang"
	// HangAfter does the work, and then waits until the fault is lifted.
	HangAfter Fault = "hang after"
)

// FailMessage is what Fail answers with.
const FailMessage = "the test has made this call fail"

// State is how far a call has come.
type State string

const (
	Begun    State = "begun"
	Hanging  State = "hanging"
	Answered State = "answered"
)

// OrderError is a rule of CSI that the caller has broken.
type OrderError string

const (
	ErrOverlap       OrderError = "a second call while the volume has one in flight"
	ErrNotAttached   OrderError = "staged without the attachment's publish context"
	ErrNotStaged     OrderError = "published before it was staged"
	ErrStillMounted  OrderError = "unstaged or detached while it is mounted"
	ErrStillHeldOpen OrderError = "unstaged or detached while a loop device holds it"
)

func (v OrderError) Error() string { return string(v) }

// Call is an entry of the record.
type Call struct {
	ID        string
	Method    Method
	Volume    string
	Request   []byte // in protobuf's wire format
	State     State
	Code      codes.Code
	Error     string
	Violation OrderError
}

// Succeeded reports whether the call was answered without an error.
func (c Call) Succeeded() bool { return c.State == Answered && c.Code == codes.OK }

func (d Dir) file(volume, suffix string) string {
	return filepath.Join(string(d), url.PathEscape(volume)+"."+suffix)
}

// Image is the file that holds a volume.
func (d Dir) Image(volume string) string { return d.file(volume, "img") }

func (d Dir) record() string { return filepath.Join(string(d), "calls") }

// Note adds a call's new state to the record.
func (d Dir) Note(call Call) error {
	file, err := os.OpenFile(d.record(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(call), file.Close())
}

// Calls returns each call in its latest state, in the order in which they began.
func (d Dir) Calls() (calls []Call, _ error) {
	text, err := os.ReadFile(d.record())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	index := map[string]int{}
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		var call Call
		if err := json.Unmarshal(line, &call); err != nil {
			return nil, err
		}
		if i, known := index[call.ID]; known {
			calls[i] = call
		} else {
			index[call.ID], calls = len(calls), append(calls, call)
		}
	}
	return calls, nil
}

// SetFault decides what becomes of the volume's calls of one method from now on.
func (d Dir) SetFault(method Method, volume string, fault Fault) error {
	return renameio.WriteFile(d.file(volume, string(method)), []byte(fault), 0o600)
}

func (d Dir) Fault(method Method, volume string) Fault {
	text, _ := os.ReadFile(d.file(volume, string(method)))
	return Fault(text)
}

// SetProblem makes the driver report the volume as abnormal, or with "" as healthy.
func (d Dir) SetProblem(volume, message string) error {
	return renameio.WriteFile(d.file(volume, "problem"), []byte(message), 0o600)
}

func (d Dir) Problem(volume string) string {
	text, _ := os.ReadFile(d.file(volume, "problem"))
	return string(text)
}
