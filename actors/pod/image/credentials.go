package image

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// keyring is a Docker configuration's credentials, by the registry they are for.
type keyring map[string]credential

type credential struct {
	Username string `json:"username"`
	Password string `json:"password"`
	Auth     string `json:"auth"` // base64 of "username:password"; it wins over the two
}

// PullSecrets is the source that reads a pod's imagePullSecrets.
type PullSecrets struct {
	Secret func(ctx context.Context, namespace, name string) (*v1.Secret, error)
}

func (s PullSecrets) Credentials(ctx context.Context, pod *v1.Pod, repository string) (found []*runtimeapi.AuthConfig, skipped []error) {
	for _, ref := range pod.Spec.ImagePullSecrets {
		if ref.Name == "" {
			continue
		}
		ring, err := s.keyring(ctx, pod.Namespace, ref.Name)
		if err != nil {
			skipped = append(skipped, fmt.Errorf("the image pull secret %s: %w", ref.Name, err))
		}
		found = append(found, ring.lookup(repository)...)
	}
	return found, skipped
}

func (s PullSecrets) keyring(ctx context.Context, namespace, name string) (keyring, error) {
	secret, err := s.Secret(ctx, namespace, name)
	switch {
	case err != nil:
		return nil, err
	case secret.Type == v1.SecretTypeDockerConfigJson:
		return parseKeyring(secret.Data[v1.DockerConfigJsonKey], false)
	case secret.Type == v1.SecretTypeDockercfg:
		return parseKeyring(secret.Data[v1.DockerConfigKey], true)
	}
	return nil, fmt.Errorf("the type is %s, not %s", secret.Type, v1.SecretTypeDockerConfigJson)
}

// DockerConfig is the source that reads the node's own credentials, from the first
// usable file of those that the kubelet looks for.
type DockerConfig struct {
	RootDir string
	Log     *slog.Logger
}

func (d DockerConfig) Credentials(_ context.Context, _ *v1.Pod, repository string) ([]*runtimeapi.AuthConfig, []error) {
	const current, legacy = "config.json", ".dockercfg"
	root, home := d.RootDir, cmp.Or(os.Getenv("HOME"), "/")
	for _, file := range []string{
		filepath.Join(root, current), filepath.Join(home, ".docker", current), filepath.Join("/.docker", current),
		filepath.Join(root, legacy), filepath.Join(home, legacy), filepath.Join("/", legacy),
	} {
		var ring keyring
		data, err := os.ReadFile(file)
		if err == nil {
			ring, err = parseKeyring(data, filepath.Base(file) == legacy)
		}
		if err == nil {
			return ring.lookup(repository), nil
		}
		if !errors.Is(err, fs.ErrNotExist) {
			d.Log.Warn("Skipping a file of registry credentials", "file", file, "error", err)
		}
	}
	return nil, nil
}

// parseKeyring words its own errors, since a decoder's may quote the secret.
func parseKeyring(data []byte, legacy bool) (keyring, error) {
	var config struct {
		Auths keyring `json:"auths"`
	}
	var err error
	if legacy {
		err = json.Unmarshal(data, &config.Auths)
	} else {
		err = json.Unmarshal(data, &config)
	}
	if err != nil {
		return nil, errors.New("the content is not a Docker configuration in JSON")
	}
	for registry, entry := range config.Auths {
		if entry.Auth == "" {
			continue
		}
		plain, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(entry.Auth), "="))
		username, password, paired := strings.Cut(string(plain), ":")
		if err != nil || !paired {
			return nil, fmt.Errorf("the auth field for %q is not the base64 of username:password", registry)
		}
		config.Auths[registry] = credential{Username: username, Password: password}
	}
	return config.Auths, nil
}

// lookup lists the credentials that cover a repository, the most specific first.
func (k keyring) lookup(repository string) (credentials []*runtimeapi.AuthConfig) {
	keys := slices.SortedFunc(maps.Keys(k), func(a, b string) int {
		return cmp.Or(cmp.Compare(scope(b), scope(a)), cmp.Compare(a, b))
	})
	for _, key := range keys {
		if covers(scope(key), repository) {
			credentials = append(credentials, &runtimeapi.AuthConfig{Username: k[key].Username, Password: k[key].Password})
		}
	}
	return credentials
}

// scope reduces a key such as https://index.docker.io/v1/ to HOST/PATH.
func scope(key string) string {
	host, rest, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://"), "/")
	if host == "index.docker.io" {
		host = "docker.io"
	}
	if strings.HasPrefix(rest, "v1/") || strings.HasPrefix(rest, "v2/") { // the registry's API, not a repository
		rest = rest[len("v1/"):]
	}
	return host + "/" + rest
}

// covers wants the same port, a path that is a prefix, and hosts that match
// label by label: a * never spans a dot.
func covers(scope, repository string) bool {
	split := func(s string) (labels, port, rest string) {
		host, rest, _ := strings.Cut(s, "/")
		if h, p, err := net.SplitHostPort(host); err == nil {
			host, port = h, p
		}
		return strings.ReplaceAll(strings.Trim(host, "[]"), ".", "/"), port, rest
	}
	pattern, wantPort, prefix := split(scope)
	labels, port, name := split(repository)
	matches, _ := path.Match(pattern, labels)
	return matches && port == wantPort && strings.HasPrefix(name, prefix)
}
