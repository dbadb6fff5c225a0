package image

import (
	"cmp"
	"context"
	"crypto/sha256"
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
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
)

// CredentialSource finds the credentials to try for a repository, such as
// docker.io/library/busybox, the most specific first. Each error names something
// that the pull must do without, and is shown to the pod's owner.
type CredentialSource interface {
	Credentials(ctx context.Context, pod *v1.Pod, repository string) (found []Credential, skipped []error)
}

// Credential is a login to a registry.
type Credential struct {
	Username, Password string
	// Access says which pods may run an image that this has pulled.
	Access Access
}

// keyring is a Docker configuration's credentials, by the registry they are for.
type keyring map[string]login

// login has the kubelet's fields in the kubelet's order, because records of pulls hold
// the hash of its JSON.
type login struct {
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
	Auth     string `json:"auth,omitempty"` // base64 of "username:password"; it wins over the two
	Email    string `json:"email,omitempty"`
}

func (l login) hash() string {
	text, _ := json.Marshal(l) // strings always encode
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

// PullSecrets is the source that reads a pod's imagePullSecrets.
type PullSecrets struct {
	Secret func(ctx context.Context, namespace, name string) (*v1.Secret, error)
}

func (s PullSecrets) Credentials(ctx context.Context, pod *v1.Pod, repository string) (found []Credential, skipped []error) {
	for _, ref := range pod.Spec.ImagePullSecrets {
		if ref.Name == "" {
			continue
		}
		var ring keyring
		secret, err := s.Secret(ctx, pod.Namespace, ref.Name)
		if err == nil {
			ring, err = keyringOf(secret)
		}
		if err != nil {
			skipped = append(skipped, fmt.Errorf("the image pull secret %s: %w", ref.Name, err))
		}
		for _, l := range ring.lookup(repository) {
			holder := kubeletconfig.ImagePullSecret{UID: string(secret.UID), Namespace: pod.Namespace, Name: ref.Name, CredentialHash: l.hash()}
			found = append(found, Credential{l.Username, l.Password, Access{KubernetesSecrets: []kubeletconfig.ImagePullSecret{holder}}})
		}
	}
	return found, skipped
}

func keyringOf(secret *v1.Secret) (keyring, error) {
	switch secret.Type {
	case v1.SecretTypeDockerConfigJson:
		return parseKeyring(secret.Data[v1.DockerConfigJsonKey], false)
	case v1.SecretTypeDockercfg:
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

func (d DockerConfig) Credentials(_ context.Context, _ *v1.Pod, repository string) ([]Credential, []error) {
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
			return ring.credentials(repository, allPods), nil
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
		config.Auths[registry] = login{Username: username, Password: password, Email: entry.Email}
	}
	return config.Auths, nil
}

func (k keyring) credentials(repository string, access Access) (found []Credential) {
	for _, l := range k.lookup(repository) {
		found = append(found, Credential{l.Username, l.Password, access})
	}
	return found
}

// lookup lists the logins that cover a repository, the most specific first.
func (k keyring) lookup(repository string) (logins []login) {
	keys := slices.SortedFunc(maps.Keys(k), func(a, b string) int {
		return cmp.Or(cmp.Compare(scope(b), scope(a)), cmp.Compare(a, b))
	})
	for _, key := range keys {
		if covers(scope(key), repository) {
			logins = append(logins, k[key])
		}
	}
	return logins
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
