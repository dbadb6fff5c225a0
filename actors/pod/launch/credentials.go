package launch

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

// keyring is a Docker configuration's logins, by the registry they are for.
type keyring map[string]login

type login struct {
	Username string `json:"username"`
	Password string `json:"password"`
	Auth     string `json:"auth"` // base64 of "username:password"; it wins over the two
}

// credentials lists the logins to try for a repository, such as
// docker.io/library/busybox: those of the pod's pull secrets, then the node's.
func (l *Launcher) credentials(ctx context.Context, pod *v1.Pod, repository string) (logins []*runtimeapi.AuthConfig) {
	for _, ref := range pod.Spec.ImagePullSecrets {
		if ref.Name == "" {
			continue
		}
		ring, err := l.secretKeyring(ctx, pod.Namespace, ref.Name)
		if err != nil {
			l.warn(ctx, podutil.Reference(pod, ""), "FailedToRetrieveImagePullSecret", "Pulling without the image pull secret %s: %v", ref.Name, err)
		}
		logins = append(logins, ring.lookup(repository)...)
	}
	return append(logins, l.nodeKeyring().lookup(repository)...)
}

func (l *Launcher) secretKeyring(ctx context.Context, namespace, name string) (keyring, error) {
	secret, err := l.opts.Objects.Secret(ctx, namespace, name)
	switch {
	case err != nil:
		return nil, err
	case secret.Type == v1.SecretTypeDockerConfigJson:
		return parseKeyring(secret.Data[v1.DockerConfigJsonKey], false)
	case secret.Type == v1.SecretTypeDockercfg:
		return parseKeyring(secret.Data[v1.DockerConfigKey], true)
	}
	return nil, fmt.Errorf("its type is %s, not %s", secret.Type, v1.SecretTypeDockerConfigJson)
}

// nodeKeyring reads the first usable file of those that the kubelet looks for.
func (l *Launcher) nodeKeyring() keyring {
	const current, legacy = "config.json", ".dockercfg"
	root, home := l.opts.Node.Layout.Root, cmp.Or(os.Getenv("HOME"), "/")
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
			return ring
		}
		if unlessAbsent(err) != nil {
			l.opts.Log.Warn("Passing over a file of registry logins", "file", file, "error", err)
		}
	}
	return nil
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
		return nil, errors.New("it is not a Docker configuration in JSON")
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
		config.Auths[registry] = login{Username: username, Password: password}
	}
	return config.Auths, nil
}

// lookup lists the logins that cover a repository, the most specific first.
func (k keyring) lookup(repository string) (logins []*runtimeapi.AuthConfig) {
	keys := slices.SortedFunc(maps.Keys(k), func(a, b string) int {
		return cmp.Or(cmp.Compare(scope(b), scope(a)), cmp.Compare(a, b))
	})
	for _, key := range keys {
		if covers(scope(key), repository) {
			logins = append(logins, &runtimeapi.AuthConfig{Username: k[key].Username, Password: k[key].Password})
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
