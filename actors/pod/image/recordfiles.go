package image

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
)

// recordVersion is the only one that the 1.34 kubelet reads. Later ones read it too,
// and write v1beta1, which has the same fields.
const recordVersion = "kubelet.config.k8s.io/v1alpha1"

const recordPrefix = "sha256-"

// recordFiles are the kubelet's: an intent for each name that is being pulled, and a
// record for each image ID that has been.
type recordFiles struct{ pulling, pulled string }

func recordFilesIn(rootDir string) recordFiles {
	dir := filepath.Join(rootDir, "image_manager")
	return recordFiles{pulling: filepath.Join(dir, "pulling"), pulled: filepath.Join(dir, "pulled")}
}

func fileFor(dir, key string) string {
	return filepath.Join(dir, fmt.Sprintf("%s%x", recordPrefix, sha256.Sum256([]byte(key))))
}

// intents leaves out a file that was never written whole: its pull did not begin.
func (f recordFiles) intents() (names []string, err error) {
	paths, err := list(f.pulling)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		var intent kubeletconfig.ImagePullIntent
		if json.Unmarshal(text, &intent) == nil && intent.Image != "" {
			names = append(names, intent.Image)
		}
	}
	return names, err
}

func (f recordFiles) writeIntent(name string) error {
	return writeSynced(fileFor(f.pulling, name), kubeletconfig.ImagePullIntent{
		TypeMeta: metav1.TypeMeta{APIVersion: recordVersion, Kind: "ImagePullIntent"}, Image: name,
	})
}

func (f recordFiles) removeIntent(name string) error { return os.RemoveAll(fileFor(f.pulling, name)) }

// record has an entry for each name, less its tag, under which the image was pulled.
func (f recordFiles) record(id string) (map[string]Access, error) {
	text, err := os.ReadFile(fileFor(f.pulled, id))
	if err != nil {
		return nil, err
	}
	var record kubeletconfig.ImagePulledRecord
	if err := json.Unmarshal(text, &record); err != nil {
		return nil, fmt.Errorf("%s: %w", fileFor(f.pulled, id), err)
	}
	return record.CredentialMapping, nil
}

func (f recordFiles) writeRecord(id string, byName map[string]Access) error {
	return writeSynced(fileFor(f.pulled, id), kubeletconfig.ImagePulledRecord{
		TypeMeta:        metav1.TypeMeta{APIVersion: recordVersion, Kind: "ImagePulledRecord"},
		LastUpdatedTime: metav1.Now(), ImageRef: id, CredentialMapping: byName,
	})
}

// touchRecord keeps removeRecords from the record of an image that has just come back.
func (f recordFiles) touchRecord(id string) error {
	return os.Chtimes(fileFor(f.pulled, id), time.Time{}, time.Now())
}

// removeRecords removes those last touched before a time, but not those of some IDs.
func (f recordFiles) removeRecords(before time.Time, except []string) error {
	kept := make(map[string]bool, len(except))
	for _, id := range except {
		kept[fileFor(f.pulled, id)] = true
	}
	paths, err := list(f.pulled)
	for _, path := range paths {
		if kept[path] {
			continue
		}
		if info, statErr := os.Stat(path); statErr == nil && info.ModTime().Before(before) {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

// list leaves out the temporary files of both agents.
func list(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, recordPrefix) && filepath.Ext(name) == "" {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths, err
}

// writeSynced syncs the directory too: an image must not outlast a power cut that its record does not.
func writeSynced[T kubeletconfig.ImagePullIntent | kubeletconfig.ImagePulledRecord](path string, content T) error {
	text, err := json.Marshal(content)
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := renameio.WriteFile(path, text, 0o600, renameio.WithTempDir(dir)); err != nil {
		return err
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
