package cluster

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/test/cluster/tools"
)

// The images that every cluster has.
const (
	Busybox = "resizelet.test/busybox:1"
	Pause   = "resizelet.test/pause:1"
)

var pauseImage = Image{Name: Pause, Config: ImageConfig{Cmd: []string{"/bin/sh", "-c", Idle}}}

// ImageConfig is an image's user, command, environment and so on.
type ImageConfig = ocispec.ImageConfig

// Image describes an image. Each has busybox, in /bin, as its base.
type Image struct {
	// Name has a host and a tag, such as resizelet.test/server:1.
	Name   string
	Config ImageConfig
	// Files maps paths in the image to their contents. All are executable.
	Files map[string][]byte
	// Programs maps paths in the image to main packages of this module, such as
	// ./test/e2e/shrink/hog, which are built without cgo.
	Programs map[string]string
	// Tools are static programs that package tools can fetch. They go in /bin.
	Tools []string
	// Packages are Debian's, unpacked with their dependencies but not configured.
	// They need the network, so they work in Options.Images only.
	Packages []string
}

func (i Image) archive() string { return filepath.Join(imageDir, tools.Digest(i.Name)+".tar") }

// ImportImage builds an image and hands it to the runtime.
func (e *Env) ImportImage(image Image) {
	e.t.Helper()
	e.Ctr("images", "import", e.buildImage(image))
	e.Eventually("the CRI to know "+image.Name, func() error {
		status, err := e.CRIImages.ImageStatus(e.Ctx, &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: image.Name}})
		if err == nil && status.GetImage() == nil {
			err = errors.New("the image is absent")
		}
		return err
	})
}

func (e *Env) buildImage(image Image) (archive string) {
	e.t.Helper()
	cache, err := tools.Open()
	e.Must(err)
	archive = filepath.Join(e.TempDir(), "image.tar")
	e.Must(image.build(cache, binDir+"/busybox", archive))
	return archive
}

// build writes the image as an archive in the format of `docker save`.
func (i Image) build(cache *tools.Cache, busybox, archive string) error {
	layers, err := i.layers(cache, busybox, archive+".program")
	if err != nil {
		return fmt.Errorf("build image %s: %w", i.Name, err)
	}
	files := map[string][]byte{"config.json": i.configFile(layers)}
	var names []string
	for n, layer := range layers {
		names = append(names, fmt.Sprintf("%d.tar", n))
		files[names[n]] = layer
	}
	files["manifest.json"] = must(json.Marshal([]struct {
		Config           string
		RepoTags, Layers []string
	}{{"config.json", []string{i.Name}, names}}))
	return os.WriteFile(archive, tarOf(nil, files), 0o644)
}

func (i Image) configFile(layers [][]byte) []byte {
	type rootFS struct {
		Type    string   `json:"type"`
		DiffIDs []string `json:"diff_ids"`
	}
	file := struct {
		ocispec.Platform
		Config ImageConfig `json:"config"`
		RootFS rootFS      `json:"rootfs"`
	}{ocispec.Platform{OS: "linux", Architecture: runtime.GOARCH}, i.Config, rootFS{Type: "layers"}}
	file.Config.Env = append([]string{"PATH=/usr/local/bin:/usr/bin:/usr/sbin:/bin"}, i.Config.Env...)
	if len(i.Config.Cmd)+len(i.Config.Entrypoint) == 0 {
		file.Config.Cmd = []string{"/bin/sh"}
	}
	// Images of different names get different IDs, so that each can be removed alone.
	file.Config.Labels = map[string]string{ocispec.AnnotationTitle: i.Name}
	maps.Copy(file.Config.Labels, i.Config.Labels)
	for _, layer := range layers {
		file.RootFS.DiffIDs = append(file.RootFS.DiffIDs, digestOf(layer))
	}
	return must(json.Marshal(file))
}

func digestOf(content []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(content)) }

func (i Image) layers(cache *tools.Cache, busybox, scratch string) ([][]byte, error) {
	base, err := busyboxLayer(busybox)
	if err != nil {
		return nil, err
	}
	layers := [][]byte{base}
	if len(i.Packages) > 0 {
		root, err := cache.RootFS(i.Packages...)
		if err != nil {
			return nil, err
		}
		layer, err := exec.Command("tar", "--create", "--directory", root, "--exclude=./usr/share/doc", "--exclude=./usr/share/man", "--exclude=./usr/share/locale", ".").Output()
		if err != nil {
			return nil, fmt.Errorf("pack %s: %w", root, err)
		}
		layers = append(layers, layer)
	}
	files := map[string][]byte{}
	maps.Copy(files, i.Files)
	for path, pkg := range i.Programs {
		if err := cache.Build(pkg, scratch); err != nil {
			return nil, err
		}
		if files[path], err = os.ReadFile(scratch); err != nil {
			return nil, err
		}
	}
	for _, name := range i.Tools {
		path, err := cache.Find(name)
		if err != nil {
			return nil, err
		}
		if files["/bin/"+name], err = os.ReadFile(path); err != nil {
			return nil, err
		}
	}
	if len(files) > 0 {
		layers = append(layers, tarOf(nil, files))
	}
	return layers, nil
}

func busyboxLayer(busybox string) ([]byte, error) {
	program, err := os.ReadFile(busybox)
	if err != nil {
		return nil, err
	}
	applets, err := output(exec.Command(busybox, "--list"))
	if err != nil {
		return nil, err
	}
	entries := []tar.Header{
		{Typeflag: tar.TypeDir, Name: "bin/", Mode: 0o755},
		{Typeflag: tar.TypeDir, Name: "etc/", Mode: 0o755},
		{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777},
	}
	for applet := range strings.FieldsSeq(applets) {
		if applet != "busybox" {
			entries = append(entries, tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/" + applet, Linkname: "busybox", Mode: 0o777})
		}
	}
	return tarOf(entries, map[string][]byte{"bin/busybox": program}), nil
}

// tarOf is an archive of entries without content, followed by files.
func tarOf(entries []tar.Header, files map[string][]byte) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	var err error
	for _, entry := range entries {
		err = errors.Join(err, archive.WriteHeader(&entry))
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		err = errors.Join(err, archive.WriteHeader(&tar.Header{Name: strings.TrimPrefix(name, "/"), Mode: 0o755, Size: int64(len(files[name]))}))
		must(io.Copy(archive, bytes.NewReader(files[name])))
	}
	err = errors.Join(err, archive.Close())
	return must(out.Bytes(), err)
}
