package tools

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

// releases are the addresses under which each project publishes its versions.
type releases struct{ kubernetes, runc string }

var officialReleases = releases{
	kubernetes: "https://dl.k8s.io/release",
	runc:       "https://github.com/opencontainers/runc/releases/download",
}

// fromRelease downloads a program and checks it against its published SHA-256.
func (c *Cache) fromRelease(name string) (string, error) {
	version := kubernetesVersion
	url := fmt.Sprintf("%s/v%s/bin/linux/%s/%s", c.releases.kubernetes, version, runtime.GOARCH, name)
	sumsURL := url + ".sha256"
	if name == "runc" {
		version = runcVersion
		base := c.releases.runc + "/v" + version
		url, sumsURL = base+"/runc."+runtime.GOARCH, base+"/runc.sha256sum"
	}
	dir, err := c.Entry(name+"-"+version, func(dir string) error {
		var sums bytes.Buffer
		if err := download(sumsURL, &sums); err != nil {
			return err
		}
		want, ok := checksumOf(path.Base(url), sums.String())
		if !ok {
			return fmt.Errorf("%s has no checksum for %s", sumsURL, path.Base(url))
		}
		file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE, 0o755)
		if err != nil {
			return err
		}
		hash := sha256.New()
		if err := errors.Join(download(url, io.MultiWriter(file, hash)), file.Close()); err != nil {
			return err
		}
		if got := hex.EncodeToString(hash.Sum(nil)); got != want {
			return fmt.Errorf("%s has checksum %s, but %s was published", url, got, want)
		}
		return nil
	})
	return filepath.Join(dir, name), err
}

// checksumOf reads a bare checksum, or a list as sha256sum prints it.
func checksumOf(file, sums string) (string, bool) {
	for line := range strings.Lines(sums) {
		fields := strings.Fields(line)
		if len(fields) > 0 && len(fields[0]) == 2*sha256.Size && (len(fields) == 1 || strings.TrimPrefix(fields[1], "*") == file) {
			return fields[0], true
		}
	}
	return "", false
}

func download(url string, to io.Writer) error {
	client := http.Client{Timeout: 20 * time.Minute}
	response, err := client.Get(url)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("get %s: %s", url, response.Status)
	}
	if _, err := io.Copy(to, response.Body); err != nil {
		return fmt.Errorf("get %s: %w", url, err)
	}
	return nil
}
