package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/source/objects"
	"github.com/resizelet/resizelet/cri/podspec"
)

// asProjection sees each kind that the node fills with files as a projected
// volume with one source. It returns nil for the other kinds.
func asProjection(vol *v1.Volume) *v1.ProjectedVolumeSource {
	one := func(s v1.VolumeProjection, mode *int32, user *int64) *v1.ProjectedVolumeSource {
		return &v1.ProjectedVolumeSource{Sources: []v1.VolumeProjection{s}, DefaultMode: mode, DefaultUser: user}
	}
	switch {
	case vol.ConfigMap != nil:
		s := vol.ConfigMap
		p := &v1.ConfigMapProjection{LocalObjectReference: s.LocalObjectReference, Items: s.Items, Optional: s.Optional}
		return one(v1.VolumeProjection{ConfigMap: p}, s.DefaultMode, s.DefaultUser)
	case vol.Secret != nil:
		s := vol.Secret
		p := &v1.SecretProjection{LocalObjectReference: v1.LocalObjectReference{Name: s.SecretName}, Items: s.Items, Optional: s.Optional}
		return one(v1.VolumeProjection{Secret: p}, s.DefaultMode, s.DefaultUser)
	case vol.DownwardAPI != nil:
		s := vol.DownwardAPI
		return one(v1.VolumeProjection{DownwardAPI: &v1.DownwardAPIProjection{Items: s.Items}}, s.DefaultMode, s.DefaultUser)
	}
	return vol.Projected
}

// projection is a configMap, secret, downwardAPI or projected volume.
type projection struct {
	scratch
	objects      Objects
	certificates Certificates
	dir          podDir
	name         string
	spec         *v1.ProjectedVolumeSource
}

// projectedSources are those that fetch knows, and the empty one.
var projectedSources = []string{"", "configMap", "secret", "downwardAPI", "serviceAccountToken", "clusterTrustBundle", "podCertificate"}

func openProjection(s spec) (instance, error) {
	return projection{scratch{s.path(), s.dir.marker("wrapped_" + s.name), s.vol.ConfigMap == nil}, s.opts.Objects, s.opts.Certificates, s.dir, s.name, asProjection(s.vol)}, nil
}

func (p projection) filled() bool { return p.ready() && published(p.path) }

func (p projection) locate() (location, error) {
	if !p.filled() {
		return location{}, errNotSetUp
	}
	return location{medium: p.medium(), path: p.path, name: p.name, readOnly: true}, nil
}

func (p projection) sync(ctx context.Context, in Input) (Result, error) {
	gid := fsGroup(in.Pod)
	if !p.ready() {
		mount := func() error { return mountTmpfs(p.path, 0, 0) }
		if err := p.setUp(mount, func() error { return giveToGroup(ctx, p.path, gid) }); err != nil {
			return Result{}, err
		}
	}
	old, err := readFiles(p.path)
	if err != nil {
		return Result{Ready: published(p.path)}, err
	}
	fresh, whole, again, err := p.fetch(ctx, in, old)
	switch {
	case whole:
		err = p.update(in.Pod, func(files) files { return fresh })
	case old != nil: // the other sources go on: a deleted ConfigMap must not let a token expire
		err = join(err, p.update(in.Pod, func(current files) files { return current.with(fresh) }))
	}
	return Result{Ready: published(p.path), Again: again}, err
}

func (p projection) resize(in Input) error {
	if !p.filled() {
		return nil
	}
	var items []v1.DownwardAPIVolumeFile
	for _, source := range p.spec.Sources {
		if source.DownwardAPI != nil {
			items = append(items, source.DownwardAPI.Items...)
		}
	}
	items = slices.DeleteFunc(items, func(f v1.DownwardAPIVolumeFile) bool { return f.ResourceFieldRef == nil })
	sizes, err := p.downward(in, items)
	if err != nil {
		return err
	}
	return p.update(in.Pod, func(current files) files { return current.with(sizes) })
}

// fetch returns the files of the sources that can be had, whether that is all of them,
// and when the first will be due. A certificate that is on its way is no error.
func (p projection) fetch(ctx context.Context, in Input, old files) (all files, whole bool, again time.Time, failed error) {
	all, whole = files{}, true
	for i, source := range p.spec.Sources {
		var part files
		var due time.Time
		var err error
		switch {
		case source.ConfigMap != nil:
			part, err = p.configMap(ctx, in.Pod.Namespace, source.ConfigMap)
		case source.Secret != nil:
			part, err = p.secret(ctx, in.Pod.Namespace, source.Secret)
		case source.DownwardAPI != nil:
			part, err = p.downward(in, source.DownwardAPI.Items)
		case source.ServiceAccountToken != nil:
			part, due, err = p.token(ctx, in.Pod, source.ServiceAccountToken, old)
		case source.ClusterTrustBundle != nil:
			part, err = p.trustBundle(ctx, in.Pod, source.ClusterTrustBundle)
		case source.PodCertificate != nil:
			part, due, err = p.podCertificate(ctx, in.Pod, i, old)
		}
		if whole = whole && err == nil; errors.Is(err, objects.ErrPending) {
			err = nil
		}
		maps.Copy(all, part)
		again, failed = backoff.Earlier(again, due), join(failed, err)
	}
	return all, whole, again, failed
}

func (p projection) configMap(ctx context.Context, namespace string, s *v1.ConfigMapProjection) (files, error) {
	optional := s.Optional != nil && *s.Optional
	object, err := p.objects.ConfigMap(ctx, namespace, s.Name)
	if err != nil {
		return nil, unlessOptional(err, optional)
	}
	data := make(map[string][]byte, len(object.Data)+len(object.BinaryData))
	maps.Copy(data, object.BinaryData)
	for key, text := range object.Data {
		data[key] = []byte(text)
	}
	return p.pick(fmt.Sprintf("configmap %q", s.Name), data, s.Items, optional)
}

func (p projection) secret(ctx context.Context, namespace string, s *v1.SecretProjection) (files, error) {
	optional := s.Optional != nil && *s.Optional
	object, err := p.objects.Secret(ctx, namespace, s.Name)
	if err != nil {
		return nil, unlessOptional(err, optional)
	}
	return p.pick(fmt.Sprintf("secret %q", s.Name), object.Data, s.Items, optional)
}

// unlessOptional forgives absence only: an object that is out of reach may well exist.
func unlessOptional(err error, optional bool) error {
	if optional && apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (p projection) pick(object string, data map[string][]byte, items []v1.KeyToPath, optional bool) (files, error) {
	part := files{}
	if len(items) == 0 {
		for key, value := range data {
			part[key] = p.file(value, nil, nil)
		}
	}
	for _, item := range items {
		if value, found := data[item.Key]; found {
			part[path.Clean(item.Path)] = p.file(value, item.Mode, item.User)
		} else if !optional {
			return nil, fmt.Errorf("%s has no key %q", object, item.Key)
		}
	}
	return part, nil
}

func (p projection) downward(in Input, items []v1.DownwardAPIVolumeFile) (files, error) {
	part := files{}
	for _, item := range items {
		var value string
		var err error
		switch {
		case item.FieldRef != nil:
			value, err = podspec.Field(in.Pod, item.FieldRef.FieldPath)
		case item.ResourceFieldRef != nil:
			value, err = podspec.ResourceField(in.Pod, "", item.ResourceFieldRef, in.Allocatable)
		default:
			err = errors.New("the item has neither fieldRef nor resourceFieldRef")
		}
		if err != nil {
			return nil, fmt.Errorf("file %q: %w", item.Path, err)
		}
		part[path.Clean(item.Path)] = p.file([]byte(value), item.Mode, item.User)
	}
	return part, nil
}

func (p projection) token(ctx context.Context, pod *v1.Pod, s *v1.ServiceAccountTokenProjection, old files) (files, time.Time, error) {
	name := path.Clean(s.Path)
	token, err := p.objects.Token(ctx, pod, s, string(old[name].data))
	if err != nil {
		return nil, time.Time{}, err
	}
	return files{name: p.credentialFile(pod, []byte(token.Value), s.User)}, token.Due, nil
}

func (p projection) credentialFile(pod *v1.Pod, data []byte, user *int64) file {
	f := p.file(data, nil, user)
	if f.uid == noID {
		f.uid = soleUser(pod)
	}
	if f.uid != noID || fsGroup(pod) != noID { // its reader is known, so nobody else need read it
		f.mode = 0o600
	}
	return f
}

func (p projection) file(data []byte, mode *int32, user *int64) file {
	f := file{data, fs.FileMode(v1.ProjectedVolumeSourceDefaultMode), noID}
	if mode = cmp.Or(mode, p.spec.DefaultMode); mode != nil {
		f.mode = fs.FileMode(*mode).Perm()
	}
	if user = cmp.Or(user, p.spec.DefaultUser); user != nil {
		f.uid = int(*user)
	}
	return f
}
