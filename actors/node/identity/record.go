package identity

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// recordFile is not in the root dir, so that no flag is needed to find it: a wrong flag is
// a common reason to hand a node back. resizelet-unlabel.service names it too.
const recordFile = "/var/lib/resizelet/node.json"

// Record says which Node a daemon has labelled, for whoever removes the label after it.
type Record struct {
	NodeName    string `json:"nodeName"`
	Kubeconfig  string `json:"kubeconfig"`
	AdminSocket string `json:"adminSocket"`
}

func (r Record) Write() (err error) {
	if r.Kubeconfig, err = filepath.Abs(r.Kubeconfig); err != nil {
		return err
	}
	text, err := json.Marshal(r)
	if old, _ := os.ReadFile(recordFile); err != nil || bytes.Equal(old, text) {
		return err
	}
	return replaceFile(recordFile, text, 0o600)
}

// ReadRecord fails with fs.ErrNotExist if there is none.
func ReadRecord() (r Record, err error) {
	text, err := os.ReadFile(recordFile)
	if err != nil {
		return r, err
	}
	if err := json.Unmarshal(text, &r); err != nil {
		return r, fmt.Errorf("read %s: %w", recordFile, err)
	}
	return r, nil
}

// RemoveRecord succeeds if there is none.
func RemoveRecord() error {
	if err := os.Remove(recordFile); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
